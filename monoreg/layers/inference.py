"""Inference on the CPU with NumPy arrays between the layers, which spares most calls of torch."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from monoreg import torch_private
from monoreg.layers.calibrator import Calibrator
from monoreg.layers.fusion import has_kernels, has_nan, is_eager, kernels, may_skip_calls
from monoreg.layers.lattice import Lattice
from monoreg.layers.linear import LinearEmbedding

Kernel = Callable[[np.ndarray], np.ndarray]


class _Step(NamedTuple):
    """One layer, valid while its tensors keep their `addresses` and `live` equals `copy`.

    `row` maps (inputs,) to (outputs,). `batch` maps (inputs, rows) to (outputs, rows), and may
    overwrite its argument. Where the layer would refuse NaN, both give NaN.
    """

    addresses: list[int]
    live: memoryview
    copy: bytearray
    dtype: torch.dtype
    row: Kernel
    batch: Kernel


class FusedInference:
    """Runs a sequence of layers in eval mode, unless hooks or autograd must see each call."""

    def __init__(self) -> None:
        self._steps: dict[int, _Step] = {}

    def run(self, layers: Iterable[Any], x: Tensor) -> Tensor | None:
        """The last layer's output, or None if the layers must be called."""
        if torch.is_grad_enabled() or not may_skip_calls(x):
            return None
        steps, (rows, width) = [], x.shape
        for depth, layer in enumerate(layers):
            step = self._step(depth, layer)
            if step is None or step.dtype != x.dtype or width != layer.in_features:
                return None
            steps.append(step)
            width = layer.out_features
        if rows == 1:
            row = x.contiguous().numpy()[0]
            for step in steps:
                row = step.row(row)
            return None if math.isnan(sum(row.tolist())) else torch.from_numpy(row[None])
        columns = x.numpy().T.copy()
        for step in steps:
            columns = step.batch(columns)
        return None if has_nan(columns) else torch.from_numpy(np.ascontiguousarray(columns.T))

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
        return FusedInference, ()  # A copy starts empty.


def _calibrator(layer: Calibrator) -> tuple[Kernel, Kernel] | None:
    if layer._any_curved:  # Its values depend on its keypoints, which no step watches.
        return None
    values = layer._projected_weight().numpy().copy()
    if not layer._takes_nan:
        values[:, -1] = np.nan
    tables = values, layer.keypoints.numpy(), layer.counts.numpy()
    for_row, for_batch = kernels().piecewise_linear_row, kernels().piecewise_linear

    def batch(x: np.ndarray) -> np.ndarray:
        for_batch(x, *tables, x)
        return x

    return lambda x: for_row(x, *tables), batch


def _linear(layer: LinearEmbedding) -> tuple[Kernel, Kernel]:
    weight, bias, for_row = layer._projected_weight(), layer.bias.detach(), kernels().linear_row
    arrays, product = (weight.numpy().T.copy(), bias.numpy()), partial(torch.addmm, bias[:, None])
    return lambda x: for_row(x, *arrays), lambda x: product(weight, torch.from_numpy(x)).numpy()


def _lattice(layer: Lattice) -> tuple[Kernel, Kernel] | None:
    values, groups = layer._projected_weight().numpy(), layer.groups.numpy()
    is_simplex, in_order = layer.interpolation == "simplex", layer._in_order
    if not is_simplex and max(layer.sizes) > 2:
        return None
    for_batch = kernels().simplex if is_simplex else kernels().multilinear
    constants = [layer.grid.numpy()] + ([] if is_simplex else [layer.directions.numpy()])

    def batch(x: np.ndarray) -> np.ndarray:
        out = np.empty((len(values), x.shape[1]), x.dtype)
        dealt = x.reshape(*groups.shape, x.shape[1]) if in_order else x.take(groups, 0)
        for_batch(dealt, values, *constants, out)
        return out

    if is_simplex:
        return lambda x: batch(x[:, None]).ravel(), batch
    for_row, transposed = kernels().multilinear_row, values.T.copy()
    return lambda x: for_row(x, transposed, groups), batch


_PREPARE: dict[type, Callable[[Any], tuple[Kernel, Kernel] | None]] = {
    Calibrator: _calibrator,
    LinearEmbedding: _linear,
    Lattice: _lattice,
}
