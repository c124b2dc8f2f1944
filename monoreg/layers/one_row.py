"""Scoring a single row on the CPU, where calls of torch would take most of the time."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from monoreg import torch_private
from monoreg.layers.calibrator import Calibrator
from monoreg.layers.fusion import has_kernels, is_eager, kernels
from monoreg.layers.lattice import Lattice
from monoreg.layers.linear import LinearEmbedding


class _Step(NamedTuple):
    """`kernel(row, *arguments)` is the layer, while `addresses` hold and `live` is `copy`."""

    addresses: list[int]
    live: memoryview
    copy: bytearray
    dtype: torch.dtype
    kernel: Callable[..., np.ndarray]
    arguments: tuple[Any, ...]


class OneRow:
    """Runs a sequence of layers on one row as NumPy arrays, unless hooks or autograd watch."""

    def __init__(self) -> None:
        self._steps: dict[int, _Step] = {}

    def run(self, layers: nn.ModuleList, x: Tensor) -> Tensor | None:
        """The last layer's output, or None if the layers must be called."""
        if not (is_eager(x) and x.shape[:-1] == (1,) and has_kernels(x)):
            return None
        if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
            return None
        if torch_private.has_global_forward_hooks():
            return None
        row, dtype = x.contiguous().numpy()[0], x.dtype
        for depth, layer in enumerate(layers):
            step = self._step(depth, layer)
            if step is None or step.dtype != dtype or len(row) != layer.in_features:
                return None
            row = step.kernel(row, *step.arguments)
        return None if math.isnan(sum(row.tolist())) else torch.from_numpy(row[None])

    def _step(self, depth: int, layer: Any) -> _Step | None:
        prepare = _PREPARE.get(type(layer))
        if prepare is None or layer.training or torch_private.is_intercepted(layer):
            return None
        parameters, buffers = torch_private.parameter_dict(layer), torch_private.buffer_dict(layer)
        addresses = [each.data_ptr() for each in (*parameters.values(), *buffers.values())]
        weight, step = parameters["weight"], self._steps.get(depth)
        if not weight.is_contiguous():
            return None
        if step and step.addresses == addresses and step.copy == step.live:
            return step
        if not (has_kernels(weight) and is_eager(weight) and (prepared := prepare(layer))):
            return None
        live = weight.numpy().data
        step = self._steps[depth] = _Step(addresses, live, bytearray(live), weight.dtype, *prepared)
        return step

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return OneRow, ()  # A copy starts empty.


def _calibrator(layer: Calibrator) -> Any:
    if layer._any_curved:  # Its values depend on its keypoints, which no step watches.
        return None
    arrays = (each.numpy() for each in (layer._projected_weight(), layer.keypoints, layer.counts))
    return kernels().piecewise_linear_row, (*arrays, layer._takes_nan)


def _linear(layer: LinearEmbedding) -> Any:
    return kernels().linear_row, (layer.coefficients().numpy().T.copy(), layer.bias.numpy())


def _lattice(layer: Lattice) -> Any:
    values, groups = layer._projected_weight().numpy(), layer.groups.numpy()
    if layer.interpolation == "simplex":
        return _simplex_row, (values, groups, layer.grid.numpy())
    return (kernels().multilinear_row, (values.T.copy(), groups)) if max(layer.sizes) == 2 else None


def _simplex_row(x: np.ndarray, values: np.ndarray, groups: np.ndarray, sizes: np.ndarray) -> Any:
    out = np.empty((len(values), 1), x.dtype)
    kernels().simplex(x[groups][:, :, None], values, sizes, out)
    return out.ravel()


_PREPARE: dict[type, Callable[[Any], Any]] = {
    Calibrator: _calibrator,
    LinearEmbedding: _linear,
    Lattice: _lattice,
}
