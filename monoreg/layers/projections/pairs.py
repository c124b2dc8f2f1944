"""Dominance and complements between a lattice's inputs, as inequalities on its vertex values."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from monoreg.arguments import check_integer
from monoreg.errors import InputError
from monoreg.layers.arguments import chain_ranks
from monoreg.layers.projections.inequalities import project_inequalities

Pair = tuple[int, int]
Claim = tuple[str, int, Pair]  # the kind, the lattice, and the layer's two inputs


class PairShapes(nn.Module):
    """All inequalities of the lattices that read both inputs of a pair, directions included.

    Attributes:
        lattices: which lattices those are. The other buffers have a row for each.
        index, scales: for each inequality, four vertices (p, q, r, s) and two factors (a, b). It
            says `a * (v[p] - v[q]) + b * (v[r] - v[s]) >= 0`. Zeros pad the shorter lists.
        interior: vertex values in [0, 1] that meet every inequality with room to spare.
    """

    lattices: Tensor
    index: Tensor
    scales: Tensor
    interior: Tensor

    def __init__(
        self,
        pairs: list[tuple[str, Pair]],
        groups: Tensor,
        directions: Tensor,
        sizes: tuple[int, ...],
    ) -> None:
        super().__init__()
        self.pairs, self.groups = pairs, groups.tolist()
        by_lattice = [_on_axes(pairs, group) for group in self.groups]
        for kind, (a, b) in pairs:
            if not any(a in group and b in group for group in self.groups):
                raise InputError(
                    f"No lattice reads both inputs of {(a, b)} in `{kind}`. "
                    "Give `groups` that put them together."
                )
        lattices = [lattice for lattice, shapes in enumerate(by_lattice) if shapes]
        tables = [_table(by_lattice[u], directions[u].tolist(), sizes) for u in lattices]
        interiors = [_interior(by_lattice[u], directions[u].tolist(), sizes) for u in lattices]
        table = nn.utils.rnn.pad_sequence(tables, batch_first=True).transpose(1, 2)
        for name, tensor in {
            "lattices": torch.tensor(lattices),
            "index": table[:, :4],
            "scales": table[:, 4:],
            "interior": torch.stack(interiors),
        }.items():
            self.register_buffer(name, tensor.contiguous(), persistent=False)

    def project(self, weight: Tensor, bounds: tuple[float, float]) -> Tensor:
        """Feasible values for the rows `lattices` of `weight`.

        What the iteration and rounding leave violated is mended by moving towards `interior`.
        """
        raw = weight[self.lattices].to(torch.promote_types(weight.dtype, torch.float32))
        coefficients = torch.stack([self.scales, -self.scales], 2).flatten(1, 2).to(raw.dtype)
        point = project_inequalities(raw, self.index, coefficients, bounds).clamp(*bounds)
        low, high = point.amin(1, keepdim=True), point.amax(1, keepdim=True)
        inside = torch.lerp(low, high, self.interior.to(raw.dtype))
        rounding = torch.finfo(raw.dtype).eps * torch.maximum(-low, high)
        slack, room = self._slack(point), self._slack(inside)
        lacking = 2 * rounding * coefficients.abs().sum(1) - slack
        share = torch.where(lacking > 0, lacking / (room - slack).maximum(lacking), 0)
        mended = torch.lerp(point, inside, share.amax(1, keepdim=True)).clamp(low, high)
        result = (low / 2 + high / 2).expand_as(raw)  # A constant is left where no bits are spare.
        for candidate in (mended, point, raw.clamp(*bounds)):
            feasible = ~(self._slack(candidate) < 0).any(1, keepdim=True)
            result = torch.where(feasible, candidate, result)
        return result.to(weight.dtype)

    def kept(self, weight: Tensor, groups: Tensor) -> set[Claim]:
        """Each pair for each lattice, if these vertex values and inputs keep it."""
        if groups.tolist() != self.groups or not (self._slack(weight[self.lattices]) >= 0).all():
            return set()
        return {(kind, unit, pair) for kind, pair in self.pairs for unit in range(len(groups))}

    def _slack(self, values: Tensor) -> Tensor:
        ends = values.gather(1, self.index.flatten(1)).unflatten(1, (2, 2, -1))
        return (self.scales * (ends[:, :, 0] - ends[:, :, 1])).sum(1)


def checked_pairs(name: str, given: Any, inputs: int) -> tuple[Pair, ...]:
    """A user's list of pairs of a layer's inputs."""
    pairs = []
    for each in given if isinstance(given, Iterable) else [given]:
        listed = each if isinstance(each, Iterable) else [each]
        pair = [check_integer(f"An input in {name}", place, 0) for place in listed]
        if len(pair) != 2 or pair[0] == pair[1] or max(pair) >= inputs:
            raise InputError(
                f"{name} has {each!r}. Give pairs of different inputs from 0 to {inputs - 1}, "
                "such as [(0, 1)]."
            )
        pairs.append((pair[0], pair[1]))
    return tuple(dict.fromkeys(pairs))


def check_dominance(pairs: tuple[Pair, ...], signs: Tensor, interpolation: str) -> None:
    if pairs and interpolation != "multilinear":
        raise InputError(
            f"A lattice with {interpolation} interpolation cannot keep `dominates`. "
            'Use interpolation="multilinear".'
        )
    if free := [place for pair in pairs for place in pair if not signs[place]]:
        raise InputError(f"Input {free[0]} is in `dominates`, so it needs a direction, 1 or -1.")
    _ranks(pairs)


def _on_axes(pairs: list[tuple[str, Pair]], group: list[int]) -> list[tuple[str, Pair]]:
    """The pairs of which a lattice reads both inputs, by its axes. It keeps the others as it is."""
    shapes = []
    for kind, (a, b) in pairs:
        counts = group.count(a), group.count(b)
        if max(counts) > 1 or (kind == "dominates" and counts == (0, 1)):
            raise InputError(
                f"A lattice that reads the inputs {group} cannot keep `{kind}` for {(a, b)}. "
                "Give `groups` in which neither repeats, and an input that dominates another is "
                "in every group of that other."
            )
        if counts == (1, 1):
            shapes.append((kind, (group.index(a), group.index(b))))
    return shapes


def _table(shapes: list[tuple[str, Pair]], signs: list[int], sizes: tuple[int, ...]) -> Tensor:
    """One lattice's inequalities, a row each: four vertices and two factors."""
    grid = torch.arange(math.prod(sizes)).reshape(sizes)
    rows = []

    def add(vertices: Iterable[Tensor], first: int, second: int) -> None:
        index = torch.stack([each.flatten() for each in vertices], 1)
        rows.append(torch.cat([index, torch.tensor([first, second]).repeat(len(index), 1)], 1))

    def edges(part: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        return part.narrow(axis, 1, sizes[axis] - 1), part.narrow(axis, 0, sizes[axis] - 1)

    for axis, sign in enumerate(signs):
        if sign:
            add(2 * edges(grid, axis), sign, 0)
    for kind, (a, b) in shapes:
        along_a = [edges(side, a) for side in edges(grid, b)]
        if kind == "complements":
            add(along_a[0] + along_a[1], 1, -1)
            continue
        # Within a face, each slope lies between those of its two edges.
        along_b = [edges(side, b) for side in edges(grid, a)]
        for major, minor in itertools.product(along_a, along_b):
            add(major + minor, signs[a] * (sizes[a] - 1), -signs[b] * (sizes[b] - 1))
    return torch.cat(rows)


def _interior(shapes: list[tuple[str, Pair]], signs: list[int], sizes: tuple[int, ...]) -> Tensor:
    """Slopes that grow with dominance, and a twist too small to reorder or reverse them."""
    x = torch.meshgrid([torch.linspace(-0.5, 0.5, size) for size in sizes], indexing="ij")
    rank = _ranks([pair for kind, pair in shapes if kind == "dominates"])
    values = torch.stack([s * (1 + rank.get(axis, 0)) * x[axis] for axis, s in enumerate(signs)])
    twists = [x[a] * x[b] for kind, (a, b) in shapes if kind == "complements"]
    total = values.sum(0) + sum(twists) / (2 * len(twists) or 1)
    return ((total - total.min()) / (total.max() - total.min())).flatten()


def _ranks(dominates: Iterable[Pair]) -> dict[int, int]:
    return chain_ranks("dominates", [(minor, major) for major, minor in dominates])
