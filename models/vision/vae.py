"""The four-layer convolutional VAE of Higgins et al. (beta-VAE, ICLR 2017)."""

from itertools import pairwise

from torch import Tensor, nn

from monoreg.errors import InputError
from monoreg.models.assembled import Assembled


class ConvVAE(Assembled):
    """A VAE for square RGB images in [0, 1], with a diagonal Gaussian posterior.

    Four 4 x 4 convolutions of stride 2, with `width`, `width`, `2 * width` and `2 * width`
    channels, lead to a dense layer of `hidden` units. The decoder mirrors them. The published net
    has `size=64` and `width=32`.

    `model.encode(x)` gives the mean and log variance, each (batch, latents). `model.decoder(z)`
    gives images, and `model(x)` decodes the mean.

    >>> import torch
    >>> mean, log_variance = ConvVAE(size=16, latents=6).encode(torch.rand(2, 3, 16, 16))
    >>> mean.shape
    torch.Size([2, 6])
    """

    def __init__(self, size: int, latents: int = 10, width: int = 32, hidden: int = 256) -> None:
        super().__init__(size=size, latents=latents, width=width, hidden=hidden)
        if size < 16 or size % 16:
            raise InputError(f"The VAE halves images four times: size {size} must be 16, 32, 48...")
        if min(latents, width, hidden) < 1:
            raise InputError(
                f"latents, width and hidden must be positive, got {latents}, {width} and {hidden}."
            )
        self.latents = latents
        channels = [3, width, width, 2 * width, 2 * width]
        steps = list(pairwise(channels))
        side = size // 16
        flat = channels[-1] * side**2
        self.encoder = nn.Sequential(
            *(m for a, b in steps for m in (nn.Conv2d(a, b, 4, 2, 1), nn.ReLU())),
            nn.Flatten(),
            nn.Linear(flat, hidden),
            nn.ReLU(),
            nn.Linear(hidden, 2 * latents),
        )
        self.decoder = nn.Sequential(
            nn.Linear(latents, hidden),
            nn.ReLU(),
            nn.Linear(hidden, flat),
            nn.Unflatten(1, (channels[-1], side, side)),
            *(
                m
                for a, b in reversed(steps)
                for m in (nn.ReLU(), nn.ConvTranspose2d(b, a, 4, 2, 1))
            ),
            nn.Sigmoid(),
        )
        self._initialise()

    def _initialise(self) -> None:
        """Keep the signal's variance through all layers, and start with little posterior noise."""
        *inner, posterior = self.encoder
        for layer in (*inner, *self.decoder):
            if isinstance(layer, nn.Linear | nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
            elif isinstance(layer, nn.ConvTranspose2d):
                gain = 0.3 if layer is self.decoder[-2] else 1.0
                # At stride 2, an output sees 4 of a kernel's 16 weights.
                nn.init.normal_(layer.weight, std=gain * (2 / (4 * layer.in_channels)) ** 0.5)
            else:
                continue
            nn.init.zeros_(layer.get_parameter("bias"))
        nn.init.constant_(posterior.get_parameter("bias")[self.latents :], -3.0)

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.encoder(2 * x - 1).chunk(2, dim=1)
        return mean, log_variance

    def logits(self, z: Tensor) -> Tensor:
        """The decoder's output before its sigmoid, for a stable likelihood."""
        return self.decoder[:-1](z)

    def forward(self, x: Tensor) -> Tensor:
        return self.decoder(self.encode(x)[0])
