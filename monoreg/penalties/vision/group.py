"""Group monotonicity: one slice of a layer's channels for each class."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monoreg.arguments import check_integer, check_number
from monoreg.errors import InputError, suggest
from monoreg.penalties.vision.detector import TotalsDetector
from monoreg.penalties.vision.hooks import batch_statistics, is_training_batch_norm, relu_input
from monoreg.penalties.vision.per_image import checked_indices, row_gradients, tracked
from monoreg.probing.isolation import probing


class GroupPenalty(nn.Module):
    """Makes each class's logit rise with that class's slice of a layer (Monteiro et al., UAI 2022).

    The layer's channels are cut, in order, into slices S_k of `width // classes` channels. Any
    left over at the end belong to no class and stay free. For an example of class y:

        O_k = sum over the channels w of S_k, and all positions, of d logit_y / d a_w
        T_k = the same sum of the activations a_w
        Omega = CE(O / temperature, y) + totals_weight * CE(T / temperature, y)

    The paper has the first term alone, which a net can satisfy without changing T. After training,
    `totals`, `predict`, `anomaly_score`, `fit_detector` and `heat_maps` read the slices.
    Every method calls the model in eval mode and leaves it as it was. Only while the second term
    trains does batch normalisation before the layer use the batch. Nothing is guaranteed.

    Args:
        layer_name: A name from `model.named_modules()`. The layer must run once in a forward pass.
        channel_dim: The axis of the layer's output that holds channels; -1 in a transformer.
        totals_weight: 0 gives the paper's form.

    >>> net = nn.Sequential(nn.Conv2d(1, 6, 3), nn.ReLU(), nn.Flatten(), nn.Linear(24, 3))
    >>> x, y = torch.rand(8, 1, 4, 4), torch.arange(8) % 3
    >>> penalty = GroupPenalty("1", classes=3)
    >>> (F.cross_entropy(net(x), y) + penalty(net, x, y)).backward()
    >>> penalty.totals(net, x).shape
    torch.Size([8, 3])
    """

    def __init__(
        self,
        layer_name: str,
        classes: int,
        temperature: float = 1.0,
        channel_dim: int = 1,
        totals_weight: float = 1.0,
    ) -> None:
        super().__init__()
        self.layer_name = str(layer_name)
        self.classes = check_integer("classes", classes, 2)
        self.temperature = check_number("temperature", temperature)
        self.channel_dim = channel_dim
        self.totals_weight = check_number("totals_weight", totals_weight, zero=True)

    def forward(self, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        """Omega, as a mean over the batch, from one forward and one backward pass.

        `model(x)` returns (batch, classes) logits, or an object that has them as `.logits`.
        """
        y = checked_indices("y", y, x, self.classes)
        training = torch.is_grad_enabled()
        parts = _named_modules(model) if self.totals_weight and training else {}
        norms = [name for name, part in parts.items() if is_training_batch_norm(part)]
        with probing(model, x.device.type) as bare, torch.enable_grad():
            layer, named = self._layer(bare), _named_modules(bare)
            with (
                batch_statistics([named[name] for name in norms], until=layer),
                relu_input(layer) as rectified,
            ):
                activations, logits = self._run(bare, x)
            true_logits = logits.gather(1, y.clone()[:, None])
            slopes = row_gradients(true_logits, activations, create_graph=training)
        if slopes is None:
            raise InputError(
                f"The logits do not depend on the layer {self.layer_name!r}. "
                "Name a layer on the way to them."
            )
        omega = F.cross_entropy(self._totals(slopes) / self.temperature, y)
        if not self.totals_weight:
            return omega
        totals = self._totals(activations)
        if rectified:  # A slice of dead ReLUs has no gradient. Pass it to the nearest to firing.
            nearest = self._slices(rectified[0]).flatten(2).amax(2)
            dead = (totals == 0) & F.one_hot(y, self.classes).bool()
            totals = totals + dead * (nearest - nearest.detach())
        return omega + self.totals_weight * F.cross_entropy(totals / self.temperature, y)

    @torch.no_grad()
    def totals(self, model: nn.Module, x: Tensor) -> Tensor:
        """T, the sum of each slice's activations: (batch, classes)."""
        return self.totals_and_logits(model, x)[0]

    @torch.no_grad()
    def predict(self, model: nn.Module, x: Tensor) -> Tensor:
        """The class with the largest slice total: (batch,).

        Warns if, on a batch of 100 or more, that is mostly not the class of the model's output.
        """
        totals, logits = self.totals_and_logits(model, x)
        predicted = totals.argmax(1)
        agreement = float((predicted == logits.argmax(1)).float().mean())
        if len(x) >= 100 and agreement < 0.5:
            warnings.warn(
                f"The slices of {self.layer_name!r} agree with the model's output on only "
                f"{agreement:.0%} of these rows. Train with totals_weight above 0, and name a "
                "layer that is deep enough to see most of the image.",
                stacklevel=3,
            )
        return predicted

    def anomaly_score(self, model: nn.Module, x: Tensor, temperature: float = 1.0) -> Tensor:
        """The entropy of softmax(T / temperature), from 0 (one slice leads) to 1 (none does).

        This is the paper's score. Strong attacks lower it: `fit_detector` does better. Totals lie
        far apart, so most scores are tiny. float64 keeps their order. MPS has none, so there
        the result is on the CPU.
        """
        totals = self.totals(model, x)
        if totals.is_mps:
            totals = totals.cpu()
        totals = totals.double() / check_number("temperature", temperature)
        entropy = torch.special.entr(totals.softmax(1)).sum(1)
        return (entropy / math.log(self.classes)).clamp(max=1)

    @torch.no_grad()
    def fit_detector(self, model: nn.Module, x: Tensor, batch_size: int = 256) -> TotalsDetector:
        """A detector of inputs whose totals are unlike those of the clean images `x`.

        Fit it once training is over, on at least a few dozen images of each class.
        """
        advice = f"The detector has {len(x)} images to fit. Give a few dozen of each class."
        if not len(x):
            raise InputError(advice)
        if len(x) <= 2 * self.classes:
            warnings.warn(advice, stacklevel=3)
        batches = x.split(check_integer("batch_size", batch_size))
        readings = zip(*(self.totals_and_logits(model, batch) for batch in batches), strict=True)
        totals, logits = (torch.cat(parts) for parts in readings)
        return TotalsDetector(self, totals, logits.argmax(1))

    @torch.no_grad()
    def heat_maps(self, model: nn.Module, x: Tensor, y: Tensor | None = None) -> Tensor:
        """The summed maps of class y's slice, enlarged to the images: (batch, height, width).

        By default y is the class that the model predicts.
        """
        with probing(model, x.device.type) as bare:
            activations, logits = self._run(bare, x)
        if activations.ndim != 4 or x.ndim != 4:
            raise InputError(
                f"Heat maps need images, and a layer with height and width. x has shape "
                f"{tuple(x.shape)} and {self.layer_name!r} gives {tuple(activations.shape)}."
            )
        y = logits.argmax(1) if y is None else checked_indices("y", y, x, self.classes)
        maps = self._slices(activations)[torch.arange(len(x), device=y.device), y].sum(
            1, keepdim=True
        )
        return F.interpolate(maps, x.shape[2:], mode="bilinear")[:, 0]

    def totals_and_logits(self, model: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
        """T and the model's output, from one forward pass that autograd can follow."""
        with probing(model, x.device.type) as bare:
            activations, logits = self._run(bare, x)
        return self._totals(activations), logits

    def _run(self, model: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
        """The layer's output and the logits."""
        seen: list[Tensor] = []

        def keep(_layer: nn.Module, _inputs: Any, output: Any) -> Tensor:
            self._check_activations(output, len(x))
            seen.append(tracked(output) if torch.is_grad_enabled() else output)
            return seen[-1].clone()  # The next layer may work in place.

        with self._layer(model).register_forward_hook(keep):
            output = model(x.clone())
        if len(seen) != 1:
            raise InputError(
                f"The layer {self.layer_name!r} ran {len(seen)} times in one forward pass. "
                "Name one that runs once, such as the block around it."
            )
        logits = getattr(output, "logits", output)
        if getattr(logits, "shape", None) != (len(x), self.classes):
            raise InputError(
                f"The model returns {getattr(logits, 'shape', type(logits).__name__)}. With "
                f"classes={self.classes} it must return logits of shape {(len(x), self.classes)}."
            )
        return seen[0], logits

    def _layer(self, model: nn.Module) -> nn.Module:
        layers = _named_modules(model)
        if self.layer_name not in layers:
            hint = suggest(self.layer_name, filter(None, layers))
            raise InputError(f"The model has no layer {self.layer_name!r}. {hint}")
        return layers[self.layer_name]

    def _check_activations(self, output: Any, rows: int) -> None:
        name, axis = repr(self.layer_name), self.channel_dim
        if not isinstance(output, Tensor) or output.ndim < 2 or len(output) != rows:
            raise InputError(
                f"The layer {name} returns {getattr(output, 'shape', type(output).__name__)}. "
                f"Name one that returns a tensor with the batch of {rows} first, and channels."
            )
        if not 0 < abs(axis) < output.ndim:
            raise InputError(f"channel_dim={axis} is no channel axis of {name}: {output.shape}.")
        if output.shape[axis] < self.classes:
            raise InputError(
                f"The layer {name} has {output.shape[axis]} channels, too few to give each of "
                f"{self.classes} classes a slice. Name a wider layer, or check channel_dim."
            )

    def _slices(self, values: Tensor) -> Tensor:
        """(batch, classes, channels of a slice, *positions)."""
        values = values.movedim(self.channel_dim, 1)
        each = values.shape[1] // self.classes
        return values[:, : self.classes * each].unflatten(1, (self.classes, each))

    def _totals(self, values: Tensor) -> Tensor:
        return self._slices(values).flatten(2).sum(2)


def _named_modules(model: nn.Module) -> dict[str, nn.Module]:
    if not isinstance(model, nn.Module):
        raise InputError(f"GroupPenalty needs an nn.Module, not a {type(model).__name__}.")
    return dict(getattr(model, "_orig_mod", model).named_modules(remove_duplicate=False))
