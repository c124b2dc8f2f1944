"""The keys of `data=table`, in groups. docs/guides/files.md explains each key."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import combinations
from typing import Any

import numpy as np
from pandas.api.types import is_list_like

from monoreg.data.io.options import FileOptions
from monoreg.errors import InputError, suggest
from monoreg.spec.domain import Feature


@dataclass(frozen=True)
class ConstraintKeys:
    """What must hold along each column. A column is given by name, or by position."""

    increasing: Sequence[Feature] = ()
    decreasing: Sequence[Feature] = ()
    valley: Sequence[Feature] = ()
    peak: Sequence[Feature] = ()
    convex: Sequence[Feature] = ()
    concave: Sequence[Feature] = ()
    ordered: Mapping[str, Sequence[Hashable]] | None = None
    special: Mapping[str, Sequence[Hashable]] | None = None

    def __post_init__(self) -> None:
        for key, given in (("ordered", self.ordered), ("special", self.special)):
            is_mapping = isinstance(given, Mapping)
            if given is not None and not (is_mapping and all(map(is_list_like, given.values()))):
                raise InputError(f"data.{key} is {given!r}. Write 'data.{key}={{column:[a,b]}}'.")

    def lists(self) -> dict[str, Sequence[Feature]]:
        """The keys that list columns."""
        keys = ("increasing", "decreasing", "valley", "peak", "convex", "concave")
        return {key: getattr(self, key) for key in keys}

    def by_column(self, key: str) -> dict[str, Sequence[Hashable]]:
        """`ordered` or `special`, with text for each column's name."""
        return {str(name): values for name, values in (getattr(self, key) or {}).items()}


@dataclass(frozen=True)
class TargetKeys:
    """What is predicted, and by which loss."""

    task: str = "auto"
    positive_class: Hashable = None
    classes: Sequence[Hashable] | None = None
    loss: str | None = None
    quantile: float | Sequence[float] | None = None
    power: float | None = None

    def __post_init__(self) -> None:
        for key, loss in (("quantile", "quantile"), ("power", "tweedie")):
            if getattr(self, key) is not None and self.loss != loss:
                raise InputError(
                    f"Only data.loss={loss} reads data.{key}. Set it, or leave both out."
                )
        if isinstance(self.classes, str) or not isinstance(self.classes, Sequence | None):
            raise InputError(
                f"data.classes is {self.classes!r}. List them: 'data.classes=[low,mid,high]'."
            )


@dataclass(frozen=True)
class ColumnKeys:
    """The columns that are no plain features, are read as another kind, or are computed."""

    target: str
    exposure: str | None = None
    weight: str | None = None
    groups: str | None = None
    time: str | None = None
    drop: Sequence[str] = ()
    text: Sequence[str] = ()
    numbers: Sequence[str] = ()
    derived: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.derived, Mapping | None):
            example = "data.derived={burden:'loan / income'}"
            raise InputError(f'data.derived is {self.derived!r}. Write "{example}".')
        roles = self.roles()
        for key, name in roles.items():
            if not np.isscalar(getattr(self, key)):
                raise InputError(f"data.{key} is {name}. Give the name of one column.")
            if name in self.names("drop") and key in ("target", "exposure"):
                raise InputError(
                    f"The {key} {name!r} is also in data.drop. Take it out of that list."
                )
        for first, second in combinations(roles, 2):
            # One column, such as the month, can both group the rows and date them.
            if roles[first] == roles[second] and (first, second) != ("groups", "time"):
                raise InputError(
                    f"data.{first} and data.{second} are both {roles[first]!r}. Keep one."
                )

    def roles(self) -> dict[str, str]:
        """The column of each key that names one."""
        given = {
            key: getattr(self, key) for key in ("target", "exposure", "weight", "groups", "time")
        }
        return {key: str(name) for key, name in given.items() if name is not None}

    def names(self, key: str) -> list[str]:
        """The columns of `drop`, `text` or `numbers`. Hydra gives a name of digits as a number."""
        return [str(name) for name in getattr(self, key)]


@dataclass(frozen=True)
class SplitKeys:
    """The shares of all rows that are held out, and the seed that picks them.

    Attributes:
        sample_rows: A folder with more rows than this is streamed. None leaves it to the reader.
    """

    validation: float = 0.16
    test: float = 0.2
    seed: int = 0
    sample_rows: int | None = None


@dataclass(frozen=True)
class TableKeys:
    """All the keys of `data=table` but the path."""

    columns: ColumnKeys
    constraints: ConstraintKeys
    target: TargetKeys
    split: SplitKeys
    file: FileOptions

    @classmethod
    def from_flat(cls, keys: Mapping[str, Any]) -> "TableKeys":
        """Sort the keys, as the command line gives them, into their groups. None is the default."""
        groups = (ColumnKeys, ConstraintKeys, TargetKeys, SplitKeys, FileOptions)
        known = [
            field.name for group in groups for field in fields(group) if field.name != "prefix"
        ]
        for key in keys:
            if key not in known:
                raise InputError(f"There is no key data.{key}. {suggest(key, known)}")
        given = {key: value for key, value in keys.items() if value is not None} | {
            "prefix": "data."
        }
        return cls(*(_build(group, given) for group in groups))


def _build(group: Any, given: Mapping[str, Any]) -> Any:
    own = {}
    for field in fields(group):
        if field.name in given:
            value = given[field.name]
            # `data.drop=id` means the list of that one column, and not of its letters.
            own[field.name] = [value] if field.default == () and np.isscalar(value) else value
    return group(**own)
