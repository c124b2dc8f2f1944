"""Group monotonicity: one slice of a layer's channels for each class."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monoreg.arguments import check_number
from monoreg.errors import InputError, suggest
from monoreg.penalties.vision.per_image import checked_indices, row_gradients, tracked
from monoreg.probing.isolation import probing


class GroupPenalty(nn.Module):
    """Makes each class's logit rise with that class's slice of a layer (Monteiro et al., UAI 2022).

    The layer's channels are cut, in order, into slices S_k of `width // classes` channels. Any
    left over at the end belong to no class and stay free. For an example of class y:

        O_k = sum over the channels w of S_k, and all positions, of d logit_y / d a_w
        Omega = CE(O / temperature, y)

    Once the model is trained, `totals`, `predict`, `anomaly_score` and `heat_maps` read the slices.
    Every method calls the model in eval mode and leaves it as it was. Nothing is guaranteed.

    Args:
        layer_name: A name from `model.named_modules()`. The layer must run once in a forward pass.
        channel_dim: The axis of the layer's output that holds channels; -1 in a transformer.
    """

    def __init__(
        self, layer_name: str, classes: int, temperature: float = 1.0, channel_dim: int = 1
    ) -> None:
        super().__init__()
        if not isinstance(classes, int | np.integer) or classes < 2:
            raise InputError(f"classes is {classes!r}. Give the number of classes, 2 or more.")
        self.layer_name = str(layer_name)
        self.classes = int(classes)
        self.temperature = check_number("temperature", temperature)
        self.channel_dim = channel_dim

    def forward(self, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        """Omega, as a mean over the batch, from one forward and one backward pass.

        `model(x)` returns (batch, classes) logits, or an object that has them as `.logits`.
        """
        y = checked_indices("y", y, x, self.classes)
        training = torch.is_grad_enabled()
        with probing(model, x.device.type) as bare, torch.enable_grad():
            activations, logits = self._run(bare, x)
            true_logits = logits.gather(1, y.clone()[:, None])
            slopes = row_gradients(true_logits, activations, create_graph=training)
        if slopes is None:
            raise InputError(
                f"The logits do not depend on the layer {self.layer_name!r}. "
                "Name a layer on the way to them."
            )
        return F.cross_entropy(self._totals(slopes) / self.temperature, y)

    @torch.no_grad()
    def totals(self, model: nn.Module, x: Tensor) -> Tensor:
        """T, the sum of each slice's activations: (batch, classes)."""
        with probing(model, x.device.type) as bare:
            return self._totals(self._run(bare, x)[0])

    def predict(self, model: nn.Module, x: Tensor) -> Tensor:
        """The class with the largest slice total: (batch,)."""
        return self.totals(model, x).argmax(1)

    def anomaly_score(self, model: nn.Module, x: Tensor, temperature: float = 1.0) -> Tensor:
        """The entropy of softmax(T / temperature), from 0 (one slice leads) to 1 (none does).

        Totals lie far apart, so most scores are tiny. float64 keeps their order.
        """
        totals = self.totals(model, x).double() / check_number("temperature", temperature)
        entropy = torch.special.entr(totals.softmax(1)).sum(1)
        return (entropy / math.log(self.classes)).clamp(max=1)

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
        maps = self._slices(activations)[torch.arange(len(x)), y].sum(1, keepdim=True)
        return F.interpolate(maps, x.shape[2:], mode="bilinear")[:, 0]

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
        if not isinstance(model, nn.Module):
            raise InputError(f"GroupPenalty needs an nn.Module, not a {type(model).__name__}.")
        uncompiled = getattr(model, "_orig_mod", model)
        layers = dict(uncompiled.named_modules(remove_duplicate=False))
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
