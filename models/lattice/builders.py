"""Building each layer of a `LatticeStack` from its options and its place in the stack."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from monoreg.arguments import check_integer
from monoreg.errors import InputError, suggest
from monoreg.layers import Calibrator, ConstrainedLayer, Lattice, LinearEmbedding
from monoreg.layers.arguments import Bounds
from monoreg.layers.keypoints import quantile_keypoints
from monoreg.layers.kronecker import KroneckerLattice
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain, Feature

REGULARIZERS = ("laplacian", "hessian", "torsion")


@dataclass(frozen=True)
class StackShapes:
    """The constraints of a whole stack, by column."""

    directions: tuple[int, ...]
    valley: tuple[int, ...]
    peak: tuple[int, ...]
    dominates: tuple[tuple[int, int], ...]
    complements: tuple[tuple[int, int], ...]

    @classmethod
    def of(
        cls, constraints: Constraints, domain: Domain, kinds: list[str], model: str
    ) -> "StackShapes":
        """Refuses the shapes that layers of these kinds, in this order, cannot keep."""
        calibrated = kinds[0] == "calibrator"
        rest = kinds[calibrated:]
        keeps = ["valley", "peak"] if calibrated else []
        if rest[:1] == ["lattice"] and set(rest[1:]) <= {"linear"}:
            keeps += ["complements"] if calibrated else ["complements", "dominates"]
        shapes = cls(
            constraints.directions(domain, keeps=keeps, model=f"This {model}"),
            valley=constraints.columns(domain, "valley"),
            peak=constraints.columns(domain, "peak"),
            dominates=constraints.pairs(domain, "dominates"),
            complements=constraints.pairs(domain, "complements"),
        )
        if both := shapes.paired() & {*shapes.valley, *shapes.peak}:
            raise InputError(
                f"This {model} cannot keep `complements` together with `valley` or `peak` for "
                f"feature {domain.label(min(both))}. Leave one out."
            )
        return shapes

    def paired(self) -> set[int]:
        return {column for pair in self.dominates + self.complements for column in pair}


@dataclass(frozen=True)
class Place:
    """What a layer must know of its place in the stack."""

    directions: tuple[int, ...]
    sample: Tensor  # typical inputs
    first: bool
    last: bool
    domain: Domain
    rows: Tensor | None
    weights: Tensor | None
    shapes: StackShapes

    def bounds(self, bounded: bool | None) -> Bounds:
        return (0.0, 1.0) if (not self.last if bounded is None else bounded) else None


_Built = tuple[ConstrainedLayer, tuple[int, ...]]


def _calibrator(
    place: Place,
    keypoints: int = 20,
    span: Sequence[float] | None = None,
    quantiles: bool = True,
    monotone: bool = False,
    convex: Sequence[Feature] = (),
    concave: Sequence[Feature] = (),
    bounded: bool | None = None,
) -> _Built:
    count, columns = check_integer("keypoints", keypoints, 2), range(len(place.directions))
    if not place.first and (convex or concave):
        raise InputError("convex and concave name features, so they belong to the first layer.")
    if place.first and span is None:
        places = [_feature_keypoints(place, column, count, quantiles) for column in columns]
    else:
        low, high = (0.0, 1.0) if span is None else span
        places = [torch.linspace(low, high, count)] * len(columns)
    if both := set(map(place.domain.index, convex)) & set(map(place.domain.index, concave)):
        raise InputError(f"Feature {place.domain.label(min(both))} is both convex and concave.")
    valley, peak = (place.shapes.valley, place.shapes.peak) if place.first else ((), ())
    own = [direction or int(monotone) for direction in place.directions]
    onward = [abs(direction) for direction in place.directions]
    for column in (*valley, *peak):  # Whatever rises with a valley is a valley too.
        own[column], onward[column] = place.directions[column], 1
    for column in place.shapes.paired():  # The lattice must see these in their own order.
        own[column], onward[column] = 1, place.directions[column]
    layer = Calibrator(
        places,
        own,
        valley=valley,
        peak=peak,
        bounds=place.bounds(bounded),
        convexity=Constraints(convex, concave).directions(place.domain) if place.first else 0,
        missing=place.first,
        width=count,
    )
    return layer, tuple(onward)


def _feature_keypoints(place: Place, column: int, count: int, quantiles: bool) -> Tensor:
    domain, dtype = place.domain, torch.get_default_dtype()
    if quantiles and column in domain.discrete:
        return quantile_keypoints(domain.discrete[column].to(dtype), count)
    if quantiles and place.rows is not None:
        return quantile_keypoints(place.rows[:, column], count, place.weights)
    return torch.linspace(float(domain.low[column]), float(domain.high[column]), count).unique()


def _linear(
    place: Place,
    outputs: int = 1,
    constrained: int | None = None,
    separate: bool = False,
    init: str = "scaled",
) -> _Built:
    inputs, bound = len(place.directions), sum(map(abs, place.directions))
    if constrained is None and not place.last and 0 < bound < inputs:
        constrained = (check_integer("outputs", outputs) + 1) // 2
    layer = LinearEmbedding(
        inputs,
        outputs,
        place.directions,
        constrained_outputs=constrained if bound else 0,
        separate=separate,
    )
    with torch.no_grad():
        if _is_paper(init, "scaled"):
            layer.reset_parameters(mean=2.0, std=1.0)
            layer.bias.fill_(-inputs)
        else:  # Typical inputs should fill the unit interval, which the next layer expects.
            spread = layer(place.sample).std(0, correction=0)
            layer.weight.mul_(torch.where(spread > 1e-3, 0.2 / spread, 1.0)[:, None])
            layer.bias.add_((0.0 if place.last else 0.5) - layer(place.sample).mean(0))
    return layer, tuple(int(output < layer.constrained_outputs) for output in range(outputs))


def _lattice(
    place: Place,
    lattices: int = 1,
    inputs: int | None = None,
    groups: Sequence[Sequence[int]] | None = None,
    size: int | Sequence[int] = 2,
    interpolation: str = "multilinear",
    bounded: bool | None = None,
    init: str = "linear",
    seed: int = 0,
) -> _Built:
    layer = Lattice(
        len(place.directions),
        place.directions,
        lattices=lattices,
        lattice_inputs=inputs,
        groups=groups,
        size=size,
        interpolation=interpolation,
        bounds=place.bounds(bounded),
        seed=seed,
        dominates=place.shapes.dominates,
        complements=place.shapes.complements,
    )
    if _is_paper(init, "linear"):
        layer.reset_parameters(noise=1 / len(layer.sizes))
    paired = torch.isin(layer.groups, torch.tensor([*place.shapes.paired()], dtype=torch.int64))
    return layer, tuple(((layer.directions != 0) | paired).any(1).long().tolist())


def _kronecker(place: Place, terms: int = 8, size: int = 2) -> _Built:
    layer = KroneckerLattice(len(place.directions), place.directions, terms=terms, size=size)
    return layer, (int(any(place.directions)),)


_BUILDERS: dict[str, Callable[..., _Built]] = {
    "calibrator": _calibrator,
    "linear": _linear,
    "lattice": _lattice,
    "kronecker": _kronecker,
}


def layer_kind(spec: Any, depth: int) -> str:
    kind = spec.get("layer") if isinstance(spec, dict) else None
    if not isinstance(kind, str) or kind not in _BUILDERS:
        advice = suggest(kind, _BUILDERS)
        raise InputError(f"layers[{depth}] is {spec!r}, and needs a known 'layer'. {advice}")
    return kind


def build_layer(spec: dict[str, Any], depth: int, place: Place) -> _Built:
    builder = _BUILDERS[kind := layer_kind(spec, depth)]
    own = list(inspect.signature(builder).parameters)[1:]
    try:
        layer, directions = builder(place, **{key: spec[key] for key in own if key in spec})
    except InputError as error:
        raise InputError(f"In layers[{depth}] ({kind}): {error}") from None
    known = ["layer", *own, "lr_scale", *(name for name in REGULARIZERS if hasattr(layer, name))]
    if unknown := [key for key in spec if key not in known]:
        advice = suggest(unknown[0], known)
        raise InputError(f"layers[{depth}] ({kind}) has no option {unknown[0]!r}. {advice}")
    for key in ("lr_scale", *REGULARIZERS):
        if not (isinstance(value := spec.get(key, 0), int | float) and value >= 0):
            raise InputError(f"In layers[{depth}], {key} is {value!r}. Give a number of 0 or more.")
    return layer, directions


def _is_paper(init: str, default: str) -> bool:
    if init not in (default, "paper"):
        raise InputError(f"Unknown init {init!r}. {suggest(init, (default, 'paper'))}")
    return init == "paper"
