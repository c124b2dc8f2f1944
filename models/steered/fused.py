"""Joins the fused CPU kernels of the default model to autograd."""

import functools
import importlib
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monoreg.constrained.encoding.basis import PIECE_BUFFERS
from monoreg.layers.fusion import may_skip_calls
from monoreg.models.steered.features import Features
from monoreg.models.steered.network import CHUNK_ROWS, MemberNetworks
from monoreg.models.steered.scales import Factors
from monoreg.training.threads import share_out


@functools.cache
def kernels() -> ModuleType:
    """The numba kernels, imported on first use."""
    return importlib.import_module("monoreg.models.steered.kernels")


def serves(x: Tensor) -> bool:
    """Whether the kernels can compute on `x`, which holds matrices."""
    return x.dtype == torch.float32 and may_skip_calls(x[0])


class MemberOutputs:
    """Computes `networks` from their inputs, by the kernels where those serve.

    It is for fitting alone: it has no second derivative and none in the inputs, and it reads the
    places of the ramps once.
    """

    def __init__(self, networks: MemberNetworks) -> None:
        self.networks, self.tables = networks, _tables(networks.features)

    def __call__(
        self, x: Tensor, factors: Factors | None = None, dropout: Tensor | None = None
    ) -> Tensor:
        """(members, outputs, rows) from (rows, inputs), or from (members, rows, inputs)."""
        networks, groups = self.networks, x if x.ndim == 3 else x[None]
        if serves(groups):
            weights = [each.contiguous() for each in networks.weights(factors)]
            for_backward = torch.is_grad_enabled()
            encoded = self._encode(groups.contiguous(), for_backward)
            return _Fused.apply(encoded, dropout, x.shape[-2], *weights)
        features = networks.features(groups.flatten(0, 1).T)
        if x.ndim == 3:
            features = features.unflatten(1, x.shape[:2]).transpose(0, 1)
        return networks(features, factors, dropout)

    @torch.no_grad()
    def of_all_rows(self, x: Tensor, factors: Factors | None = None) -> Tensor:
        """(members, rows, outputs) for any number of rows, in bounded further memory."""
        device = self.networks.free_linear.device
        return torch.cat([self(rows.to(device), factors).mT for rows in x.split(CHUNK_ROWS)], 1)

    def _encode(self, x: Tensor, for_backward: bool) -> tuple[np.ndarray, np.ndarray]:
        size, padding = kernels().BLOCK, kernels().PADDING
        groups, blocks, width = len(x), -(-x.shape[1] // size), self.networks.features.width
        features = x.new_empty(groups, blocks, width, size).numpy()
        padded = width + -width % padding + padding
        transposed = x.new_empty(groups * for_backward, blocks, size, padded).numpy()
        kernels().encode(x.numpy(), *self.tables, features, transposed)
        return features, transposed


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, encoded: Any, dropout: Tensor | None, rows: int, *weights: Tensor) -> Any:
        (features, ctx.transposed), size = encoded, kernels().BLOCK
        ctx.weights = tuple(each.detach().numpy() for each in weights)
        ctx.dropout = np.empty((0, 0, 0), np.float32) if dropout is None else dropout.numpy()
        (members, width, _), (_, units, outputs) = weights[0].shape, weights[-2].shape
        blocks, per_row = features.shape[1], kernels().saved_units(width, units, outputs)
        saved_blocks = blocks if len(ctx.transposed) else 1
        ctx.saved = weights[0].new_empty(members, saved_blocks, per_row, size).numpy()
        out = np.empty((members, outputs, blocks * size), np.float32)
        ctx.work = rows * sum(each.size for each in ctx.weights)
        arguments = features, ctx.weights, ctx.dropout, ctx.saved, out
        share_out(kernels().forward, members, ctx.work, *arguments)
        return torch.from_numpy(out[..., :rows])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grads = tuple(map(np.empty_like, ctx.weights))
        arguments = ctx.transposed, ctx.weights, ctx.dropout, ctx.saved, grad.contiguous().numpy()
        share_out(kernels().backward, len(grad), 2 * ctx.work, *arguments, grads)
        return None, None, None, *map(torch.from_numpy, grads)


def _tables(features: Features) -> tuple[np.ndarray, ...]:
    """The `pieces`, `places` and `indicators` that `encode` takes."""
    pieces, places = [], []
    with torch.device("cpu"):
        for basis, start in ((features.free, 0), (features.constrained, features.free_width)):
            pieces.append(torch.cat([basis.get_buffer(name) for name in PIECE_BUFFERS], 1))
            has_total = torch.tensor(basis.counts) > 1
            total = torch.where(has_total, start + has_total.cumsum(0) - 1, -1)[basis.piece_term]
            own = torch.arange(start + basis.totals, start + basis.width)
            places.append(torch.stack([basis.piece_column, own, total], 1))
        own = torch.arange(features.free.width, features.free_width)
    of_levels = features.indicator_code, features.first_average_code, features.shares
    indicators = torch.column_stack([features.indicator_input, own, *of_levels])
    return torch.cat(pieces).float().numpy(), torch.cat(places).numpy(), indicators.float().numpy()
