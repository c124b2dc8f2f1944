"""Ensembles of interpolated look-up tables."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from monoreg.arguments import check_integer
from monoreg.errors import InputError, suggest
from monoreg.layers.arguments import (
    Bounds,
    Directions,
    column_signs,
    output_bounds,
    spread_over,
)
from monoreg.layers.base import ConstrainedLayer, trend
from monoreg.layers.lookups import multilinear, simplex
from monoreg.layers.projections.grids import grid_edges, project_grid
from monoreg.layers.projections.pairs import Pair, PairShapes, check_dominance, checked_pairs
from monoreg.spec.guarantee import Guarantee

INTERPOLATIONS = ("multilinear", "simplex")
MOST_VERTICES = 2**20
MOST_VALUES = 2**26


class Lattice(ConstrainedLayer):
    """Lattices side by side, each a grid of learned values over a few inputs in the unit cube.

    Maps (batch, in_features) to (batch, lattices). Inputs are clipped to [0, 1]. Values never go
    the wrong way along an edge, which makes both interpolations monotone (Gupta et al., JMLR 2016).

    Args:
        in_features: the number of inputs.
        directions: +1 increasing, -1 decreasing, 0 free. One number, or one an input.
        lattices, lattice_inputs: how many lattices, and the inputs of each. By default one
            lattice takes all inputs in order. Otherwise inputs are dealt out at random, evenly.
        groups: the inputs of each lattice, in place of the two numbers above.
        size: vertices along each axis. One number, or one for each of a lattice's inputs.
        interpolation: "multilinear" is smooth within a cell and reads all its corners.
            "simplex" is locally linear and reads one more corner than there are inputs.
        bounds: `(low, high)` for the outputs, or None.
        seed: of the deal, which depends on nothing else.
        dominates: pairs (a, b) of inputs with a direction. In the unit cube, each lattice is at
            least as steep along `a` as along `b`. It needs multilinear interpolation.
        complements: pairs (a, b) of inputs. The slope along `a` does not fall as `b` rises.

    >>> layer = Lattice(3, directions=[1, 1, 0], dominates=[(0, 1)], complements=[(1, 2)])
    >>> layer(torch.rand(5, 3)).shape, layer.vertex_values().shape
    (torch.Size([5, 1]), torch.Size([1, 2, 2, 2]))
    """

    groups: Tensor
    directions: Tensor
    edges: Tensor
    grid: Tensor

    def __init__(
        self,
        in_features: int,
        directions: Directions = 0,
        *,
        lattices: int = 1,
        lattice_inputs: int | None = None,
        groups: Iterable[Iterable[int]] | None = None,
        size: int | Sequence[int] = 2,
        interpolation: str = "multilinear",
        bounds: Bounds = (0.0, 1.0),
        seed: int = 0,
        dominates: Iterable[Sequence[int]] = (),
        complements: Iterable[Sequence[int]] = (),
    ) -> None:
        inputs = check_integer("in_features", in_features)
        if interpolation not in INTERPOLATIONS:
            advice = suggest(interpolation, INTERPOLATIONS)
            raise InputError(f"Unknown interpolation {interpolation!r}. {advice}")
        if groups is None:
            axes = (
                inputs
                if lattice_inputs is None
                else check_integer("lattice_inputs", lattice_inputs)
            )
            sizes = lattice_sizes(size, axes, check_integer("lattices", lattices))
            wiring = _deal(inputs, lattices, axes, seed)
        else:
            wiring = _checked(groups, inputs)
            sizes = lattice_sizes(size, wiring.shape[1], len(wiring))
        super().__init__(inputs, len(wiring), torch.empty(len(wiring), math.prod(sizes)))
        self.sizes, self.interpolation, self.bounds = sizes, interpolation, output_bounds(bounds)
        self._in_order = wiring.flatten().tolist() == list(range(inputs))
        signs = column_signs(directions, inputs)
        for name, tensor in {
            "groups": wiring,
            "directions": signs[wiring],
            "edges": grid_edges(sizes),
            "grid": torch.tensor(sizes).repeat(len(wiring), 1),
        }.items():
            self.register_buffer(name, tensor, persistent=False)
        self.dominates = checked_pairs("dominates", dominates, inputs)
        self.complements = checked_pairs("complements", complements, inputs)
        check_dominance(self.dominates, signs, interpolation)
        if self._pairs():
            self.pair_shapes = PairShapes(self._pairs(), wiring, self.directions, sizes)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self, noise: float = 0.0) -> None:
        """Start as the mean of the inputs, each in its own direction, plus N(0, noise^2)."""
        ramps = torch.meshgrid([torch.linspace(-0.5, 0.5, n) for n in self.sizes], indexing="ij")
        slopes = torch.where(self.directions < 0, -1.0, 1.0).to(self.weight) / len(self.sizes)
        unit = 0.5 + slopes @ torch.stack(ramps).flatten(1).to(slopes)
        values = spread_over(self.bounds, unit + noise * torch.randn_like(unit))
        self.weight.copy_(self._project(values) if noise else values.clamp(*self.bounds))

    def vertex_values(self) -> Tensor:
        """(lattices, *sizes). Entry [u, i, j] is lattice u at (i / (n - 1), j / (m - 1))."""
        return self._projected_weight().unflatten(1, self.sizes).clone()

    def guarantee(self) -> Guarantee:
        signs, weight = self.signs(), self._projected_weight()
        if not (self._pairs() and weight.isfinite().all()):
            return Guarantee(signs)
        shapes = self.pair_shapes.kept(weight, self.groups)
        if self.interpolation != "multilinear":
            shapes = {shape for shape in shapes if shape[0] != "dominates"}
        cube = weight.new_tensor([[0], [1]]).repeat(1, self.in_features)
        return Guarantee(signs, frozenset(shapes), cube if self.dominates else None)

    def laplacian(self) -> Tensor:
        """The sum of squared steps along all edges. As a penalty, it flattens."""
        return sum((step.square().sum() for step in self._steps()), self.weight.new_zeros(()))

    def torsion(self) -> Tensor:
        """The sum of squared twists of all square faces. As a penalty, it removes interactions."""
        steps, pairs = self._steps(), itertools.combinations(range(len(self.sizes)), 2)
        twists = (steps[first].diff(dim=second + 1) for first, second in pairs)
        return sum((twist.square().sum() for twist in twists), self.weight.new_zeros(()))

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, sizes={self.sizes}, interpolation={self.interpolation!r}"

    def _steps(self) -> list[Tensor]:
        values = self._feasible_weight().unflatten(1, self.sizes)
        return [values.diff(dim=axis) for axis in range(1, values.ndim)]

    def _evaluate(self, columns: Tensor, weight: Tensor) -> Tensor:
        if not self._in_order:
            columns = columns.contiguous().index_select(0, self.groups.flatten())
        x = columns.reshape(self.out_features, len(self.sizes), columns.shape[1])
        if self.interpolation == "simplex":
            return simplex(x, weight, self.grid)
        interpolate = multilinear if max(self.sizes) == 2 else multilinear.definition
        return interpolate(x, weight, self.grid, self.directions)

    def _project(self, weight: Tensor) -> Tensor:
        projected = project_grid(weight, self.sizes, self.edges, self.directions)
        projected = projected.clamp(*self.bounds)
        if self.dominates or self.complements:
            shaped = self.pair_shapes.project(weight, self.bounds)
            return projected.index_copy(0, self.pair_shapes.lattices, shaped)
        return projected

    def _pairs(self) -> list[tuple[str, Pair]]:
        kinds = {"dominates": self.dominates, "complements": self.complements}
        return [(kind, pair) for kind, pairs in kinds.items() for pair in pairs]

    def _signs(self, weight: Tensor) -> Tensor:
        start, end, axis = self.edges
        steps, source = weight[:, end] - weight[:, start], self.groups[:, axis]
        none = source.new_zeros(self.out_features, self.in_features)
        rises, falls = (none.scatter_add(1, source, way.long()) for way in (steps > 0, steps < 0))
        return trend(rises > 0, falls > 0)


def lattice_sizes(size: int | Sequence[int], axes: int, lattices: int) -> tuple[int, ...]:
    """The vertices along each axis. Refuses lattices that are too large to allocate."""
    listed = list(size) if isinstance(size, Iterable) else [size] * axes
    sizes = tuple(check_integer("size", each, 2) for each in listed)
    if len(sizes) != axes:
        raise InputError(f"size has {len(sizes)} entries, but each lattice has {axes} inputs.")
    vertices = math.prod(sizes)
    if vertices > MOST_VERTICES or vertices * lattices > MOST_VALUES:
        digits = math.log10(vertices * lattices)
        needed = f"{vertices * lattices:,}" if digits < 18 else f"about 10^{digits:.0f}"
        raise InputError(
            f"{lattices} lattice(s) of {axes} inputs would hold {needed} values. The limits are "
            f"{MOST_VERTICES:,} a lattice and {MOST_VALUES:,} a layer. Use an ensemble of small "
            "lattices, such as lattices=50, lattice_inputs=5."
        )
    return sizes


def _deal(inputs: int, lattices: int, axes: int, seed: int) -> Tensor:
    """Give each lattice the inputs that are least used so far, breaking ties at random."""
    if axes > inputs:
        raise InputError(f"lattice_inputs is {axes}, but there are only {inputs} inputs. Lower it.")
    if lattices * axes < inputs:
        raise InputError(
            f"{lattices} lattice(s) of {axes} inputs would ignore some of the {inputs} inputs. "
            f"Use at least {math.ceil(inputs / axes)} lattices."
        )
    random = np.random.RandomState(seed)  # NumPy keeps this stream fixed, as saved models need.
    uses, groups = np.zeros(inputs), []
    for _ in range(lattices):
        groups.append(np.sort(np.argsort(uses + random.random_sample(inputs))[:axes]))
        uses[groups[-1]] += 1
    return torch.tensor(np.stack(groups), dtype=torch.int64)


def _checked(groups: Iterable[Iterable[int]], inputs: int) -> Tensor:
    rows = [[check_integer("An input in groups", each, 0) for each in group] for group in groups]
    if len({len(row) for row in rows}) != 1 or not rows[0] or max(map(max, rows)) >= inputs:
        raise InputError(f"groups must be lists of one length, of inputs from 0 to {inputs - 1}.")
    return torch.tensor(rows)
