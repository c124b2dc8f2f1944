"""Joins the fused CPU kernels of the default model to autograd."""

import functools
import importlib
import math
from collections import defaultdict
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from monoreg.constrained.encoding.basis import PIECE_BUFFERS
from monoreg.layers.fusion import has_kernels, is_eager
from monoreg.models.steered.features import Features
from monoreg.models.steered.network import CHUNK_ROWS, MemberNetworks
from monoreg.models.steered.scales import Factors
from monoreg.training.threads import share_out


@functools.cache
def kernels() -> ModuleType:
    """The numba kernels, imported on first use."""
    return importlib.import_module("monoreg.models.steered.kernels")


def serves(x: Tensor) -> bool:
    """Whether the kernels may compute on tensors such as `x`."""
    return (
        x.dtype == torch.float32
        and has_kernels(x)
        and is_eager(x)
        and not torch.is_autocast_enabled("cpu")
        and kernels().ARE_COMPILED
    )


class _Buffers(NamedTuple):
    """What the kernels write for one batch. The last two are for the gradient."""

    features: np.ndarray
    transposed: np.ndarray
    saved: np.ndarray


class MemberOutputs:
    """Computes `networks` from their inputs, by the kernels where those serve.

    It is for fitting alone. It reads the places of the ramps once, and its result can be
    differentiated once, in the weights and the factors.
    """

    def __init__(self, networks: MemberNetworks) -> None:
        self.networks, self.tables = networks, _tables(networks.features)
        self.ones = torch.ones(2 * networks.features.width + 3, dtype=torch.float32, device="cpu")
        # Fresh memory would cost a page fault for every 4 KB of every step.
        self.spare_buffers: dict[tuple[int, int, bool], list[_Buffers]] = defaultdict(list)

    def __call__(
        self, x: Tensor, factors: Factors | None = None, dropout: Tensor | None = None
    ) -> Tensor:
        """(members, outputs, rows) from (rows, inputs), or from (members, rows, inputs)."""
        networks, groups = self.networks, x if x.ndim == 3 else x[None]
        if serves(networks.free_linear) and x.dtype == torch.float32:
            size = len(groups), math.ceil(x.shape[-2] / kernels().BLOCK), torch.is_grad_enabled()
            spare = self.spare_buffers[size]
            buffers = spare.pop() if spare else self._new_buffers(*size)
            kernels().encode(groups.contiguous().numpy(), *self.tables, *buffers[:2])
            joined = self.ones if factors is None else torch.hstack(factors)
            return _Fused.apply(buffers, spare, dropout, x.shape[-2], joined, *self._parameters())
        features = networks.features(groups.flatten(0, 1).T)
        if x.ndim == 3:
            features = features.unflatten(1, x.shape[:2]).transpose(0, 1)
        return networks(features, factors, dropout)

    @torch.no_grad()
    def of_all_rows(self, x: Tensor, factors: Factors | None = None) -> Tensor:
        """(members, rows, outputs) for any number of rows, in bounded further memory."""
        device = self.networks.free_linear.device
        return torch.cat([self(rows.to(device), factors).mT for rows in x.split(CHUNK_ROWS)], 1)

    def _parameters(self) -> list[Tensor]:
        networks, head = self.networks, self.networks.head
        layers = networks.first, networks.residual, networks.steering
        return [
            *(each for layer in layers for each in (layer.weight, layer.bias)),
            head.weight if head.connections is None else head.weight * head.connections,
            networks.free_linear,
            networks.constrained_linear,
        ]

    def _new_buffers(self, groups: int, blocks: int, for_gradient: bool) -> _Buffers:
        networks, rows, padding = self.networks, kernels().BLOCK, kernels().PADDING
        width, head = networks.features.width, networks.head
        units = kernels().saved_units(networks.width, head.units, head.outputs)
        shapes = (
            (groups, blocks, width, rows),
            (groups if for_gradient else 0, blocks, rows, width + -width % padding + padding),
            (networks.members, blocks if for_gradient else 1, units, rows),
        )
        # Unlike NumPy's, torch's memory starts on a cache line.
        return _Buffers(*(networks.free_linear.new_zeros(shape).numpy() for shape in shapes))


class _Fused(torch.autograd.Function):
    """Puts the `buffers` among the `spare` ones once it no longer needs them."""

    @staticmethod
    def forward(
        ctx: Any,
        buffers: _Buffers,
        spare: list[_Buffers],
        dropout: Tensor | None,
        rows: int,
        factors: Tensor,
        *parameters: Tensor,
    ) -> Tensor:
        arrays = tuple(each.numpy(force=True) for each in parameters)
        mask = np.empty((0, 0, 0), np.float32) if dropout is None else dropout.numpy()
        shared = arrays, factors.numpy(force=True), mask, buffers.saved
        (members, outputs, _), (_, blocks, _, size) = arrays[-1].shape, buffers.features.shape
        out = np.empty((members, outputs, blocks * size), np.float32)
        work = rows * sum(each.size for each in arrays)
        share_out(kernels().forward, members, work, buffers.features, *shared, out)
        if len(buffers.transposed):
            ctx.call = buffers, spare, shared, work
        else:
            spare.append(buffers)
        return torch.from_numpy(out[..., :rows])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (buffers, spare, shared, work), ctx.call = ctx.call, None
        grads = tuple(map(np.empty_like, shared[0]))
        of_factors = np.zeros((len(grad), len(shared[1])), np.float32)
        arguments = buffers.transposed, *shared, grad.contiguous().numpy(), grads, of_factors
        share_out(kernels().backward, len(grad), 2 * work, *arguments)
        spare.append(buffers)
        return None, None, None, None, *map(torch.from_numpy, (of_factors.sum(0), *grads))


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
