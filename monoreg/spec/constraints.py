"""Which shape the output must have along which features."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import torch

from monoreg.errors import InputError
from monoreg.spec.domain import Domain, Range
from monoreg.spec.layout import Feature

Features = Iterable[Feature] | int | str
Pair = tuple[Feature, Feature]
AnchorPoint = tuple[float, float]  # A value of the feature, and the output there.

DIRECTIONS = {"increasing": 1, "decreasing": -1}
ALONG_ONE = (*DIRECTIONS, "convex", "concave", "valley", "peak")
ALONG_TWO = ("dominates", "complements")
_FIELDS = (*ALONG_ONE, "slopes", *ALONG_TWO, "bounds", "anchors", "where")


class Constraints:
    """The output never falls as an `increasing` feature rises, nor rises with a `decreasing` one.

    An integer is a position along the last axis. A string is a column's name, or a key of a dict.
    `(key, position)` is one position of that key. Each step or pixel is constrained separately.

    Args:
        convex, concave: along each of these features, with the others fixed.
        valley, peak: the output falls and then rises, or the reverse. It may turn anywhere.
        slopes: `{feature: (low, high)}`, in output units for each unit. None leaves a side open.
        dominates: pairs (a, b) of monotone features. The slope along `a` times its range is at
            least that of `b` in size.
        complements: pairs (a, b). The slope along `a` does not fall as `b` rises.
        bounds: `(low, high)`, between which the output lies. None leaves a side open.
        anchors: `{feature: (at, output)}`. Where the feature equals `at`, the output has that
            value, whatever the other features are.
        where: `{feature: (low, high)}`. The rest holds only there.

    >>> Constraints(increasing=["pay"], concave=["pay"], where={"age": (18, None)})
    Constraints(increasing=['pay'], decreasing=[], concave=['pay'], where={'age': (18.0, None)})
    >>> cumulative_hazard = Constraints(["t"], bounds=(0, None), anchors={"t": (0, 0)})
    >>> cumulative_hazard.shapes
    ('bounds', 'anchors')
    """

    def __init__(
        self,
        increasing: Features = (),
        decreasing: Features = (),
        *,
        convex: Features = (),
        concave: Features = (),
        valley: Features = (),
        peak: Features = (),
        slopes: Mapping[Any, Range] | None = None,
        dominates: Iterable[Pair] = (),
        complements: Iterable[Pair] = (),
        bounds: Range | None = None,
        anchors: Mapping[Any, AnchorPoint] | None = None,
        where: Mapping[Any, Range] | None = None,
    ) -> None:
        self.increasing = _features(increasing, "increasing")
        self.decreasing = _features(decreasing, "decreasing")
        self.convex, self.concave = _features(convex, "convex"), _features(concave, "concave")
        self.valley, self.peak = _features(valley, "valley"), _features(peak, "peak")
        self.slopes, self.where = _ranges(slopes, "slopes"), _ranges(where, "where")
        self.dominates = _pairs(dominates, "dominates")
        self.complements = _pairs(complements, "complements")
        self.bounds, self.anchors = _output_bounds(bounds), _anchors(anchors)
        self.n_features: int | None = None  # Known only from `from_directions`.
        self._refuse_contradictions()

    @classmethod
    def from_directions(cls, directions: Iterable[int]) -> "Constraints":
        """Build from one number a column: +1 increasing, -1 decreasing, 0 free."""
        signs = list(directions)
        for position, sign in enumerate(signs):
            if sign not in (-1, 0, 1):
                raise InputError(f"Direction {sign!r} at position {position} must be 1, -1 or 0.")
        built = cls(
            increasing=[i for i, sign in enumerate(signs) if sign == 1],
            decreasing=[i for i, sign in enumerate(signs) if sign == -1],
        )
        built.n_features = len(signs)
        return built

    @classmethod
    def combine(cls, constraints: "Constraints | Sequence[Constraints]") -> "Constraints":
        """One `Constraints` that means all of a list, for a model that keeps them everywhere."""
        parts = as_list(constraints)
        if len(parts) == 1:
            return parts[0]
        if any(part.where != parts[0].where for part in parts):
            raise _cannot_keep("This model", "where")
        widths = {part.n_features for part in parts} - {None}
        if len(widths) > 1:
            raise InputError(f"The lists of directions have different lengths: {widths}.")
        slopes: dict[Feature, Range] = {}
        anchors: dict[Feature, AnchorPoint] = {}
        bounds: Range = (None, None)
        for part in parts:
            bounds = intersection(bounds, part.bounds or (None, None))
            for feature, limits in part.slopes.items():
                slopes[feature] = intersection(limits, slopes.get(feature, limits))
            for feature, anchor in part.anchors.items():
                if anchors.setdefault(feature, anchor) != anchor:
                    raise InputError(
                        f"This model cannot keep two `anchors` on feature {feature!r}. Leave one "
                        "out, or train with a GradientPenalty, which takes any number."
                    )
        lists = {k: [f for p in parts for f in getattr(p, k)] for k in (*ALONG_ONE, *ALONG_TWO)}
        combined = cls(**lists, slopes=slopes, bounds=bounds, anchors=anchors, where=parts[0].where)
        combined.n_features = max(widths, default=None)  # type: ignore[type-var]
        return combined

    @property
    def shapes(self) -> tuple[str, ...]:
        """The names of the arguments in use, apart from `increasing` and `decreasing`."""
        return tuple(name for name in _FIELDS if name not in DIRECTIONS and getattr(self, name))

    def directions(
        self, domain: Domain, *, keeps: Collection[str] = (), model: str = "This model"
    ) -> tuple[int, ...]:
        """One number for each column of `domain`: +1 increasing, -1 decreasing, 0 free.

        Directions alone would drop any other shape, so one that is not in `keeps` is refused.
        """
        if dropped := [name for name in self.shapes if name not in keeps]:
            raise _cannot_keep(model, *dropped)
        shape = domain.layout.entries[0].shape if domain.layout else (len(domain),)
        if self.n_features not in (None, width := (shape or (1,))[-1]):
            raise InputError(
                f"There are {self.n_features} directions for {width} features. "
                "Give one for each, with 0 for a free one."
            )
        signs = [0] * len(domain)
        for name, sign in DIRECTIONS.items():
            for position in self.columns(domain, name):
                if signs[position] == -sign:
                    raise _both_ways(domain.label(position))
                signs[position] = sign
        return tuple(signs)

    def columns(self, domain: Domain, shape: str) -> tuple[int, ...]:
        """The flat columns that have a shape, such as "convex"."""
        found = (
            c for feature in getattr(self, shape) for c in constrained_columns(domain, feature)
        )
        return tuple(dict.fromkeys(found))

    def pairs(self, domain: Domain, shape: str) -> tuple[tuple[int, int], ...]:
        """The pairs of flat columns in "dominates" or "complements"."""
        found = (two for pair in getattr(self, shape) for two in paired_columns(domain, *pair))
        return tuple(dict.fromkeys(found))

    def to_dict(self) -> dict[str, Any]:
        """The constraints as numbers, strings and lists."""
        data = {name: _as_lists(getattr(self, name)) for name in (*DIRECTIONS, *self.shapes)}
        return data if self.n_features is None else data | {"n_features": self.n_features}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Constraints":
        """The inverse of `to_dict`."""
        given = {name: value for name, value in data.items() if name != "n_features"}
        for name in given.keys() & {"slopes", "anchors", "where"}:
            given[name] = {_feature(feature, name): pair for feature, pair in given[name]}
        built = cls(**given)
        built.n_features = data.get("n_features")
        return built

    # Pickled as plain data, which `torch.load(weights_only=True)` accepts.
    def __getstate__(self) -> dict[str, Any]:
        return self.to_dict()

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(vars(self.from_dict(state)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constraints) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        shown = []
        for name in (*DIRECTIONS, *self.shapes):
            value = getattr(self, name)
            is_list = name in (*ALONG_ONE, *ALONG_TWO)
            shown.append(f"{name}={list(value) if is_list else value}")
        return f"Constraints({', '.join(shown)})"

    def _key(self) -> tuple[object, ...]:
        """What equality compares. The order in which features were listed does not count."""
        lists = [frozenset(getattr(self, name)) for name in (*ALONG_ONE, *ALONG_TWO)]
        mappings = [frozenset(each.items()) for each in (self.slopes, self.anchors, self.where)]
        return (*lists, *mappings, self.bounds)

    def _refuse_contradictions(self) -> None:
        for feature in self.increasing:
            if feature in self.decreasing:
                raise _both_ways(repr(feature))
        for feature, (low, high) in self.slopes.items():
            must_fall, must_rise = (high or 0) < 0, (low or 0) > 0
            if feature in (self.increasing if must_fall else self.decreasing if must_rise else ()):
                raise InputError(
                    f"slopes[{feature!r}] is {(low, high)}, against the feature's direction. "
                    "Change the sign of one of them."
                )
        lowest, highest = with_infinities(self.bounds)
        for feature, (_, output) in self.anchors.items():
            if not lowest <= output <= highest:
                raise InputError(
                    f"anchors[{feature!r}] puts the output at {output:g}, outside "
                    f"bounds={self.bounds}. An anchor is (the feature's value, the output)."
                )
        if len({output for _, output in self.anchors.values()}) > 1:
            raise InputError(
                f"anchors={self.anchors} ask for different outputs at a point where each feature "
                "is at its anchor. Give them the same output, or keep one."
            )


def with_infinities(limits: Range | None) -> tuple[float, float]:
    """(low, high), with an infinity for each open side."""
    low, high = limits or (None, None)
    return -math.inf if low is None else low, math.inf if high is None else high


def intersection(first: Range, second: Range) -> Range:
    """The values that lie in both ranges. If there are none, its low is above its high."""
    lows, highs = zip(with_infinities(first), with_infinities(second), strict=True)
    return _with_open_sides(max(lows), min(highs))


def as_list(constraints: Any) -> list[Constraints]:
    """`Constraints`, or a sequence of them, as a list."""
    parts = list(constraints) if isinstance(constraints, Sequence) else [constraints]
    if not parts or not all(isinstance(part, Constraints) for part in parts):
        raise InputError(f"Expected Constraints, or a list of them, not {constraints!r}.")
    return parts


def constrained_columns(domain: Domain, feature: Feature) -> tuple[int, ...]:
    """The flat columns of a feature, which must not be an id."""
    columns = domain.columns(feature)
    if domain.layout and (entry := domain.layout.entry(columns[0])).is_id:
        raise InputError(
            f"Feature {feature!r} cannot be constrained: {entry.name} is a {entry.dtype} tensor of "
            f"shape {entry.batch_shape}, so it holds ids, which have no order. If it is a count, "
            "make it a float and list its levels under `discrete`."
        )
    return columns


def paired_columns(domain: Domain, a: Feature, b: Feature) -> list[tuple[int, int]]:
    """The columns of two features, step by step, or one column with each of the other's."""
    first, second = constrained_columns(domain, a), constrained_columns(domain, b)
    count = max(len(first), len(second))
    if not {len(first), len(second)} <= {1, count}:
        raise InputError(
            f"Features {a!r} and {b!r} have {len(first)} and {len(second)} entries. "
            "Pair features of the same size, or one that has a single entry."
        )
    pairs = [(first[i % len(first)], second[i % len(second)]) for i in range(count)]
    if any(one == other for one, other in pairs):
        raise InputError(f"Features {a!r} and {b!r} overlap. Pair two different features.")
    return pairs


def _feature(given: Any, place: str) -> Feature:
    parts = list(given) if _is_list(given) else [given]
    if not parts or any(isinstance(p, bool) or not isinstance(p, str | Integral) for p in parts):
        raise InputError(
            f"{place} is {given!r}. Give a column's position or its name, or (key, position)."
        )
    plain = tuple(str(part) if isinstance(part, str) else int(part) for part in parts)
    return plain if len(plain) > 1 else plain[0]


def _features(given: Features, argument: str) -> tuple[Feature, ...]:
    listed = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    return tuple(dict.fromkeys(_feature(f, f"{argument}[{i}]") for i, f in enumerate(listed)))


def _pairs(given: Any, argument: str) -> tuple[Pair, ...]:
    pairs = []
    for place, pair in enumerate(given if isinstance(given, Iterable) else [given]):
        name = f"{argument}[{place}]"
        if not _is_list(pair) or len(pair) != 2 or pair[0] == pair[1]:
            raise InputError(f"{name} is {pair!r}. Give pairs of different features: [(a, b)].")
        pairs.append((_feature(pair[0], name), _feature(pair[1], name)))
    return tuple(dict.fromkeys(pairs))


def _ranges(given: Any, argument: str) -> dict[Feature, Range]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{argument} is {given!r}. Give {{feature: (low, high)}}.")
    return {
        _feature(feature, f"A key of {argument}"): _range(limits, f"{argument}[{feature!r}]")
        for feature, limits in (given or {}).items()
    }


def _range(given: Any, place: str) -> Range:
    is_pair = _is_list(given) and len(given) == 2
    if is_pair and all(side is None or isinstance(side, Real) for side in given):
        low, high = map(float, with_infinities(tuple(given)))
        if low <= high and low < math.inf and high > -math.inf:
            return _with_open_sides(low, high)
    raise InputError(
        f"{place} is {given!r}. Give (low, high) with low at most high, and None for an open side."
    )


def _with_open_sides(low: float, high: float) -> Range:
    return None if low == -math.inf else low, None if high == math.inf else high


def _output_bounds(given: Any) -> Range | None:
    bounds = (None, None) if given is None else _range(given, "bounds")
    return None if bounds == (None, None) else bounds


def _anchors(given: Any) -> dict[Feature, AnchorPoint]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"anchors is {given!r}. Give {{feature: (its value, the output there)}}.")
    anchors = {}
    for feature, point in (given or {}).items():
        is_pair = _is_list(point) and len(point) == 2
        if not (is_pair and all(isinstance(v, Real) and math.isfinite(v) for v in point)):
            raise InputError(
                f"anchors[{feature!r}] is {point!r}. Give two finite numbers: the feature's "
                "value, and the output there."
            )
        anchors[_feature(feature, "A key of anchors")] = float(point[0]), float(point[1])
    return anchors


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _as_lists(value: Any) -> Any:
    if isinstance(value, dict):
        value = tuple(value.items())
    return [_as_lists(each) for each in value] if isinstance(value, tuple) else value


def _both_ways(feature: str) -> InputError:
    return InputError(f"Feature {feature} is both increasing and decreasing. Keep it in one list.")


def _cannot_keep(model: str, *shapes: str) -> InputError:
    return InputError(
        f"{model} cannot keep {' or '.join(f'`{shape}`' for shape in shapes)}. "
        "Leave that out of its constraints, or train with a GradientPenalty, which takes any shape."
    )


# Lets `torch.load(weights_only=True)` read constraints. Format 1 had the other name.
torch.serialization.add_safe_globals(
    [Constraints, (Constraints, "monoreg.constraints.Constraints")]
)
