"""From a raw DataFrame to the rows that a network takes, keeping every constraint."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from monoreg.encoding.columns import FEWEST_FOR_DRIFT, KINDS, Category, Column
from monoreg.encoding.effects import cross_fitted, effective, standardised
from monoreg.encoding.expansion import Expansion, Input
from monoreg.encoding.inference import Declared, fit_column, refuse_over
from monoreg.errors import InputError, suggest
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain

MAX_COLUMNS = 5_000
MAX_INPUTS = 20_000
_CHUNK_CELLS = 2**18

Features = Iterable[Hashable] | Hashable


@dataclass(frozen=True)
class Encoding:
    """The fitted columns of a table, in order."""

    columns: list[Column]

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        target: np.ndarray,
        weight: np.ndarray | None = None,
        *,
        level_codes: bool = False,
        **declared: Any,
    ) -> Encoding:
        """Learn each column's kind, range and levels from the training rows.

        `declared` are the arguments of `declarations`. With `level_codes`, each unordered text
        column gives its code in place of indicators.
        """
        frame = named(frame)
        refuse_over(frame.shape[1], MAX_COLUMNS, "columns")
        weight = np.ones(len(frame)) if weight is None else effective(weight)
        target = standardised(target, weight)
        columns = [
            fit_column(frame[name], each, target, weight)
            for name, each in declarations(list(frame.columns), **declared).items()
        ]
        if level_codes:
            columns = [
                replace(c, coded=True, shares=[]) if isinstance(c, Category) else c for c in columns
            ]
        encoding = cls(columns)
        refuse_over(len(encoding.inputs), MAX_INPUTS, "inputs once its text columns are expanded")
        if not encoding.inputs:
            raise InputError("The table has no column besides the exposure. Add a feature.")
        return encoding

    @cached_property
    def names(self) -> list[str]:
        """The raw columns' names."""
        return [column.name for column in self.columns]

    @cached_property
    def inputs(self) -> list[Input]:
        """The network's inputs, in order."""
        return [each for column in self.columns for each in column.inputs()]

    @property
    def domain(self) -> Domain:
        """The box of the network's inputs. Every encoded row lies inside it."""
        low, high = np.array([(each.low, each.high) for each in self.inputs], np.float32).T
        codes = {j: range(int(e.high) + 1) for j, e in enumerate(self.inputs) if e.kind == "code"}
        return Domain(low, high, names=_distinct(e.name for e in self.inputs), discrete=codes)

    @property
    def constraints(self) -> Constraints:
        """The constraints on the network's inputs."""
        return Constraints.from_directions(each.direction for each in self.inputs)

    @property
    def chunk_rows(self) -> int:
        """How many rows to expand at a time, for bounded memory."""
        return min(8192, max(256, _CHUNK_CELLS // len(self.inputs)))

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """The codes (rows, columns) of a frame. Columns are found by name; others are ignored."""
        frame = named(frame)
        absent = [name for name in self.names if name not in frame.columns]
        if absent:
            others = [name for name in frame.columns if name not in self.names]
            hint = f" {suggest(absent[0], others)}" if others else " Add it."
            raise InputError(
                f"The table lacks the column {', '.join(map(repr, absent[:10]))}, which the model "
                f"was fitted on.{hint}"
            )
        codes = np.empty((len(frame), len(self.columns)))
        for position, column in enumerate(self.columns):
            codes[:, position] = column.read(frame[column.name])
        return codes

    def read_few(self, x: Any, by_name: bool) -> np.ndarray | None:
        """The codes of a few rows of plain cells, without the cost that pandas has for a column.

        None if `x` needs `read`: it is long, or has something to convert, refuse or warn of.
        """
        is_frame = isinstance(x, pd.DataFrame)
        if not (is_frame or type(x) is np.ndarray) or x.ndim != 2:
            return None
        if not 0 < len(x) < FEWEST_FOR_DRIFT:
            return None
        names = [str(name) for name in x.columns.tolist()] if is_frame and by_name else self.names
        place = {name: position for position, name in enumerate(names)}
        if len(place) != x.shape[1] or not all(name in place for name in self.names):
            return None
        if not is_frame and x.dtype.kind not in "biufOU":
            return None
        rows = (x.to_numpy(dtype=object) if is_frame else x).tolist()
        codes = [[c.code_of(row[place[c.name]]) for c in self.columns] for row in rows]
        return None if any(None in row for row in codes) else np.array(codes, dtype=np.float64)

    def write(self, codes: np.ndarray) -> pd.DataFrame:
        """The frame that these codes stand for."""
        cells = zip(self.columns, codes.T, strict=True)
        return pd.DataFrame({column.name: column.write(values) for column, values in cells})

    @cached_property
    def expand(self) -> Expansion:
        """Maps float64 codes (rows, columns) to the network's float32 inputs."""
        return Expansion(self.inputs, self.names)

    def expand_rows(self, codes: np.ndarray) -> Tensor:
        """`expand` for any number of rows, in bounded further memory."""
        rows = torch.empty(len(codes), len(self.inputs), dtype=torch.float32, device="cpu")
        chunks = (each.split(self.chunk_rows) for each in (torch.from_numpy(codes), rows))
        for chunk, inputs in zip(*chunks, strict=True):
            inputs.copy_(self.expand(chunk))
        return rows

    def expand_training(
        self,
        codes: np.ndarray,
        target: np.ndarray,
        weight: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> Tensor:
        """Like `expand`, but no row's own target, or its group's, enters its level effects."""
        rows = self.expand_rows(codes)
        weight = np.ones(len(codes)) if weight is None else effective(weight)
        target = standardised(target, weight)
        for position, each in enumerate(self.inputs):
            if each.kind == "effect":
                levels = codes[:, self.names.index(each.column)].astype(int)
                effects = cross_fitted(levels, target, weight, groups)
                rows[:, position] = torch.from_numpy(effects.clip(each.low, each.high))
        return rows

    def to_json(self) -> list[dict[str, Any]]:
        """The encoding as JSON values."""
        return [{"kind": column.kind, **asdict(column)} for column in self.columns]

    @classmethod
    def from_json(cls, entries: list[dict[str, Any]]) -> Encoding:
        """The inverse of ``to_json``."""
        return cls([KINDS[entry.pop("kind")](**entry) for entry in map(dict, entries)])


def declarations(
    names: list[str],
    *,
    increasing: Features = None,
    decreasing: Features = None,
    valley: Features = None,
    peak: Features = None,
    ordered: Mapping[Any, Sequence[Hashable]] | None = None,
    special: Mapping[Any, Any] | None = None,
    exposure: Hashable = None,
) -> dict[str, Declared]:
    """What an estimator's arguments say of each column. They give it by name or by position.

    The output rises along each list in `ordered`, unless that column has another constraint.
    """
    roles: dict[str, str] = {}
    lists = {"increasing": increasing, "decreasing": decreasing, "valley": valley, "peak": peak}
    for role, features in (lists | {"exposure": exposure}).items():
        for name in (find_column(feature, names) for feature in _listed(features)):
            if roles.setdefault(name, role) != role:
                raise InputError(f"Column {name!r} is both {roles[name]} and {role}; keep one.")
    orders, codes = _by_column("ordered", ordered, names), _by_column("special", special, names)
    declared = {}
    for name in names:
        role = roles.get(name, "increasing" if name in orders else "free")
        if role == "exposure" and (name in orders or name in codes):
            raise InputError(f"The exposure {name!r} can have no order and no special codes.")
        declared[name] = Declared(
            direction={"increasing": 1, "decreasing": -1}.get(role, 0),
            shape=role if role in ("valley", "peak") else None,
            order=orders.get(name),
            special=_listed(codes.get(name)),
            exposure=role == "exposure",
        )
    return declared


def named(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with distinct strings for column names."""
    names = pd.Index([str(name) for name in frame.columns])
    if names.has_duplicates:
        raise InputError(f"Two columns are named {names[names.duplicated()][0]!r}; rename one.")
    return frame if names.equals(frame.columns) else frame.set_axis(names, axis=1)


def find_column(feature: Hashable, names: list[str]) -> str:
    """The name of a column given by name or, if an integer, by position."""
    if isinstance(feature, int | np.integer) and not isinstance(feature, bool):
        if not 0 <= feature < len(names):
            raise InputError(
                f"There is no column at position {feature}: the table has {len(names)}."
            )
        return names[feature]
    if str(feature) not in names:
        raise InputError(f"There is no column {feature!r}. {suggest(feature, names)}")
    return str(feature)


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _by_column(argument: str, given: Any, names: list[str]) -> dict[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{argument} is {given!r}. Give a dict with a list for each column.")
    return {find_column(key, names): value for key, value in (given or {}).items()}


def _distinct(names: Iterable[str]) -> list[str]:
    """Tell apart inputs that came to share a name, as a column "a=b" and level "b" of "a" do."""
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "'"
        taken[name] = None
    return list(taken)
