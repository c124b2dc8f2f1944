"""What an estimator's arguments say of each column."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from monoreg.errors import InputError
from monoreg.schema.inference import ColumnHints
from monoreg.schema.schema import find_column

Features = Iterable[Hashable] | Hashable

_DIRECTIONS = {"increasing": 1, "decreasing": -1}
_CURVATURES = {"convex": 1, "concave": -1}
_SHAPES = ("valley", "peak")


@dataclass(frozen=True)
class ColumnRole:
    """What the user has asked of one column.

    Attributes:
        direction: 1 or -1 if the output must rise or fall along the column, and otherwise 0.
        shape: "valley" or "peak", in place of a direction.
        curvature: 1 if the output must be convex in the column, -1 if concave, and otherwise 0.
        is_exposure: Whether the prediction is proportional to the column.
        hints: What this tells of the column's cells.
    """

    direction: int
    shape: str | None
    curvature: int
    is_exposure: bool
    hints: ColumnHints


def column_roles(
    names: list[str],
    *,
    increasing: Features = None,
    decreasing: Features = None,
    valley: Features = None,
    peak: Features = None,
    convex: Features = None,
    concave: Features = None,
    ordered: Mapping[Any, Sequence[Hashable]] | None = None,
    special: Mapping[Any, Any] | None = None,
    exposure: Hashable = None,
) -> dict[str, ColumnRole]:
    """The role of each column. The arguments give columns by name or by position.

    The output rises along each list in `ordered`, unless that column has another constraint.
    """
    argument_of = _argument_by_column(
        names,
        increasing=increasing,
        decreasing=decreasing,
        valley=valley,
        peak=peak,
        exposure=exposure,
    )
    curve_of = _argument_by_column(names, convex=convex, concave=concave)
    orders, codes = _by_column("ordered", ordered, names), _by_column("special", special, names)
    roles = {}
    for name in names:
        argument = argument_of.get(name, "increasing" if name in orders else "")
        if argument == "exposure" and (name in orders or name in codes):
            raise InputError(f"The exposure {name!r} can have no order and no special codes.")
        curve = curve_of.get(name, "")
        if curve and argument and argument not in _DIRECTIONS:
            raise InputError(f"Column {name!r} is both {argument} and {curve}; keep one.")
        roles[name] = ColumnRole(
            direction=_DIRECTIONS.get(argument, 0),
            shape=argument if argument in _SHAPES else None,
            curvature=_CURVATURES.get(curve, 0),
            is_exposure=argument == "exposure",
            hints=ColumnHints(bool(argument or curve), orders.get(name), _listed(codes.get(name))),
        )
    return roles


def _argument_by_column(names: list[str], **arguments: Features) -> dict[str, str]:
    """Which of the arguments lists each column. No column may be in two."""
    argument_of: dict[str, str] = {}
    for argument, features in arguments.items():
        for feature in _listed(features):
            name = find_column(feature, names)
            if argument_of.setdefault(name, argument) != argument:
                raise InputError(
                    f"Column {name!r} is both {argument_of[name]} and {argument}; keep one."
                )
    return argument_of


def _listed(given: Features) -> list[Hashable]:
    if given is None:
        return []
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [given]


def _by_column(argument: str, given: object, names: list[str]) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InputError(f"{argument} is {given!r}. Give a dict with a list for each column.")
    return {find_column(feature, names): value for feature, value in given.items()}
