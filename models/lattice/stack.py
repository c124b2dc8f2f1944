"""Calibrators, linear embeddings and lattices in any order."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from monoreg.arguments import check_integer
from monoreg.errors import InputError, suggest
from monoreg.layers import Calibrator, ConstrainedLayer, Lattice, LinearEmbedding
from monoreg.layers.arguments import Bounds
from monoreg.layers.keypoints import quantile_keypoints
from monoreg.models.assembled import Assembled
from monoreg.models.neural.scaling import Rescale, rows_in_box
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain, Feature

STARTING_ROWS = 2048
REGULARIZERS = ("laplacian", "hessian", "torsion")


class LatticeStack(Assembled):
    """Constrained layers in sequence: (batch, features) -> (batch, the last layer's outputs).

    Whatever has a constrained input has a constrained output. Each layer's constraints follow
    from that rule, so every output obeys `constraints` everywhere (You et al., NIPS 2017).

    Each entry of `layers` is a dict such as `{"layer": "linear", "outputs": 64}`. The kinds are
    "calibrator", "linear" and "lattice"; docs/lattices.md lists their options. `data` holds
    training rows, which place the first keypoints and scale the starting weights.
    """

    def __init__(
        self,
        constraints: Constraints,
        domain: Domain,
        layers: Iterable[Mapping[str, Any]],
        *,
        data: Any = None,
    ) -> None:
        specs = json_values(list(layers))
        super().__init__(constraints=constraints, domain=domain, layers=specs)
        if not specs:
            raise InputError('layers is empty. Give at least one, such as {"layer": "calibrator"}.')
        self.domain, self._specs = domain, specs
        rows = None if data is None else rows_in_box(data, domain)
        calibrated = _kind(specs[0], 0) == "calibrator"
        self.scale = nn.Identity() if calibrated else Rescale(domain)
        sample = self.scale(_starting_rows(domain, rows))
        directions = constraints.directions(domain)
        self.layers = nn.ModuleList()
        for depth, spec in enumerate(specs):
            first, last = depth == 0, depth == len(specs) - 1
            layer, directions = _build(
                spec, depth, _Place(directions, sample, first, last, domain, rows)
            )
            self.layers.append(layer)
            with torch.no_grad():
                sample = layer(sample)

    def forward(self, x: Tensor) -> Tensor:
        x = self.scale(x)
        for layer in self.layers:
            x = layer(x)
        return x.contiguous()

    def curve(self, feature: Feature) -> tuple[Tensor, Tensor]:
        """A feature's keypoints in its own units, and what the first layer makes of them."""
        first = self.layers[0]
        if not isinstance(first, Calibrator):
            raise InputError("Only a stack that starts with a calibrator has a curve a feature.")
        return first.curve(self.domain.index(feature))

    def regularization(self) -> Tensor:
        """The layers' weighted smoothness penalties, to add to the loss."""
        terms = [
            spec[name] * getattr(layer, name)()
            for layer, spec in zip(self.layers, self._specs, strict=True)
            for name in REGULARIZERS
            if spec.get(name)
        ]
        return sum(terms, next(self.parameters()).new_zeros(()))

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """Groups for an optimiser, with each layer's `lr_scale` applied."""
        groups: dict[float, list[nn.Parameter]] = {}
        for layer, spec in zip(self.layers, self._specs, strict=True):
            groups.setdefault(spec.get("lr_scale", 1.0), []).extend(layer.parameters())
        return [{"params": params, "lr": lr * scale} for scale, params in groups.items()]


@dataclass(frozen=True)
class _Place:
    """What a layer must know of its place in the stack."""

    directions: tuple[int, ...]
    sample: Tensor  # typical inputs
    first: bool
    last: bool
    domain: Domain
    rows: Tensor | None

    def bounds(self, bounded: bool | None) -> Bounds:
        return (0.0, 1.0) if (not self.last if bounded is None else bounded) else None


_Built = tuple[ConstrainedLayer, tuple[int, ...]]


def _calibrator(
    place: _Place,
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
    layer = Calibrator(
        places,
        [direction or int(monotone) for direction in place.directions],
        bounds=place.bounds(bounded),
        convexity=Constraints(convex, concave).directions(place.domain) if place.first else 0,
        missing=place.first,
        width=count,
    )
    return layer, tuple(map(abs, place.directions))


def _feature_keypoints(place: _Place, column: int, count: int, quantiles: bool) -> Tensor:
    domain, dtype = place.domain, torch.get_default_dtype()
    if quantiles and column in domain.discrete:
        return quantile_keypoints(domain.discrete[column].to(dtype), count)
    if quantiles and place.rows is not None:
        return quantile_keypoints(place.rows[:, column], count)
    return torch.linspace(float(domain.low[column]), float(domain.high[column]), count).unique()


def _linear(
    place: _Place,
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
    place: _Place,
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
    )
    if _is_paper(init, "linear"):
        layer.reset_parameters(noise=1 / len(layer.sizes))
    return layer, tuple(layer.directions.any(1).long().tolist())


_BUILDERS: dict[str, Callable[..., _Built]] = {
    "calibrator": _calibrator,
    "linear": _linear,
    "lattice": _lattice,
}


def _kind(spec: Any, depth: int) -> str:
    kind = spec.get("layer") if isinstance(spec, dict) else None
    if not isinstance(kind, str) or kind not in _BUILDERS:
        advice = suggest(kind, _BUILDERS)
        raise InputError(f"layers[{depth}] is {spec!r}, and needs a known 'layer'. {advice}")
    return kind


def _build(spec: dict[str, Any], depth: int, place: _Place) -> _Built:
    builder = _BUILDERS[kind := _kind(spec, depth)]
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


def _starting_rows(domain: Domain, rows: Tensor | None) -> Tensor:
    if rows is None:
        return domain.uniform(STARTING_ROWS)
    return rows[torch.linspace(0, len(rows) - 1, min(len(rows), STARTING_ROWS)).long()]


def json_values(value: Any) -> Any:
    """Nested containers, such as Hydra's, as the lists and dicts that a saved file can hold."""
    if isinstance(value, Mapping):
        return {key: json_values(each) for key, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [json_values(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value
