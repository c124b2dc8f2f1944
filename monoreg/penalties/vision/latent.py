"""Penalties that make a VAE's latents monotone in the factors that generate its images.

Both train on pairs of images that differ in one factor.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monoreg.arguments import check_number
from monoreg.errors import InputError
from monoreg.penalties.vision.per_image import checked_indices, one_per_row, row_gradients, tracked
from monoreg.probing.isolation import probing


class LatentPenalty(nn.Module):
    """The label-free penalty of Monteiro et al. (Monotonicity Regularization, UAI 2022).

    Raising the latent that changed should move a decoded image away from its partner faster than
    raising any other latent does. With MSE the mean over one image's pixels:

        L_k(a, b) = d MSE(decoder(z_a), x_b) / d z_a[k]
        Omega = (CE(L(1, 2) / temperature, factor) + CE(L(2, 1) / temperature, factor)) / 2

    It guarantees nothing, and by itself does not reliably put a factor in order. If you know which
    way each factor changed, use `LatentRankPenalty`.

    >>> (z1, z2), (x1, x2) = torch.randn(2, 8, 4), torch.rand(2, 8, 12)
    >>> LatentPenalty()(nn.Linear(4, 12), z1, z2, x1, x2, factor=torch.arange(8) % 4).shape
    torch.Size([])
    """

    def __init__(self, temperature: float = 1.0) -> None:
        super().__init__()
        self.temperature = check_number("temperature", temperature)

    def forward(
        self,
        decoder: Callable[[Tensor], Tensor],
        z1: Tensor,
        z2: Tensor,
        x1: Tensor,
        x2: Tensor,
        factor: Tensor,
    ) -> Tensor:
        """Omega, as a mean over the pairs, from one call of the decoder and one backward pass.

        Args:
            decoder: Maps (rows, latents) to images like `x1`. A module is called in eval mode and
                left as it was.
            z1, z2: The codes of `x1` and `x2`, each (pairs, latents).
            factor: For each pair, the position of the latent that changed.
        """
        factor = _checked_factor(z1, z2, factor)
        if x1.shape != x2.shape or len(x1) != len(z1):
            raise InputError(
                f"x1 and x2 have shapes {tuple(x1.shape)} and {tuple(x2.shape)}. "
                f"Give {len(z1)} images in each, one for each code."
            )
        training = torch.is_grad_enabled()
        with probing(decoder, z1.device.type) as decode, torch.enable_grad():
            codes, partners = tracked(torch.cat([z1, z2])), torch.cat([x2, x1])
            decoded = decode(codes.clone())
            if getattr(decoded, "shape", None) != partners.shape:
                raise InputError(
                    f"The decoder returns {getattr(decoded, 'shape', type(decoded).__name__)}. "
                    f"It must return images like x1, here {partners.shape}."
                )
            errors = (decoded - partners).square().reshape(len(codes), -1).mean(1)
            slopes = row_gradients(errors, codes, create_graph=training)
        if slopes is None:
            raise InputError("The decoder's output has no gradient to its code. Do not detach it.")
        return F.cross_entropy(slopes / self.temperature, factor.repeat(2))


class LatentRankPenalty(nn.Module):
    """A hinge that keeps latent k in the order of factor k, for pairs whose change is known.

        Omega = max(0, margin - direction * (z1[factor] - z2[factor]))
                + pull * sum over the other latents j of (z1[j] - z2[j])^2

    The second term keeps a factor out of the other latents. It is off by default.

    >>> z1, z2 = torch.tensor([[0.0, 1.0]]), torch.tensor([[0.5, 1.0]])
    >>> LatentRankPenalty(margin=0.25)(z1, z2, factor=torch.tensor([0]), direction=torch.ones(1))
    tensor(0.7500)
    """

    def __init__(self, margin: float = 0.2, pull: float = 0.0) -> None:
        super().__init__()
        self.margin = check_number("margin", margin, zero=True)
        self.pull = check_number("pull", pull, zero=True)

    def forward(self, z1: Tensor, z2: Tensor, factor: Tensor, direction: Tensor) -> Tensor:
        """Omega, as a mean over the pairs.

        Args:
            z1, z2: Codes, each (pairs, latents). Posterior means serve best.
            factor: For each pair, the factor that changed, which is also its latent's position.
            direction: +1 where the factor is larger in the first of the pair, else -1.
        """
        changed = _checked_factor(z1, z2, factor)[:, None]
        direction = one_per_row("direction", direction, z1)
        if (wrong := (direction != 1) & (direction != -1)).any():
            raise InputError(
                f"direction holds {direction[wrong][0].item()}. Give +1 where the factor is "
                "larger in the first of the pair, and -1 where it is smaller."
            )
        gaps = z1 - z2
        hinge = (self.margin - direction.to(gaps) * gaps.gather(1, changed)[:, 0]).relu()
        return (hinge + self.pull * gaps.scatter(1, changed, 0.0).square().sum(1)).mean()


def _checked_factor(z1: Tensor, z2: Tensor, factor: Tensor) -> Tensor:
    if z1.ndim != 2 or z1.shape != z2.shape:
        raise InputError(
            f"z1 and z2 have shapes {tuple(z1.shape)} and {tuple(z2.shape)}. "
            "Both must be (pairs, latents)."
        )
    return checked_indices("factor (the position of a latent)", factor, z1, z1.shape[1])
