"""From a raw DataFrame to the rows that a network takes, keeping every constraint."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from monoreg.encoding.columns import (
    FEWEST_FOR_DRIFT,
    CategoryEncoder,
    ColumnEncoder,
    ExposureEncoder,
    NumberEncoder,
)
from monoreg.encoding.derived import DerivedColumn, compute, fit_derived, rebuild_derived
from monoreg.encoding.effects import cross_fitted, effective, unexplained
from monoreg.encoding.expansion import Expansion, Input
from monoreg.encoding.fitting import fit_category_encoder, fit_number_encoder, has_effects
from monoreg.encoding.hidden_ratios import warn_of_hidden_ratios
from monoreg.encoding.roles import column_roles
from monoreg.errors import InputError
from monoreg.schema.inference import learn_column
from monoreg.schema.schema import MAX_COLUMNS, FileConventions, Schema, named, refuse_over
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain

MAX_INPUTS = 20_000
# Expanding this many cells at a time keeps the float64 temporaries within the processor's cache.
_CHUNK_CELLS = 2**18
_ENCODERS = {"number": NumberEncoder, "category": CategoryEncoder, "exposure": ExposureEncoder}


@dataclass(frozen=True)
class Encoding:
    """Turns raw rows into a network's inputs: `read` gives their codes, and `expand` the inputs.

    Attributes:
        encoders: One for each raw column, in order. Each holds that column's description.
        file: How the training file was written, if the rows came from one.
        derived: Columns that are computed from the raw ones. Their inputs come last.
    """

    encoders: Sequence[ColumnEncoder]
    file: FileConventions | None = None
    derived: tuple[DerivedColumn, ...] = ()

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        target: np.ndarray,
        weight: np.ndarray | None = None,
        *,
        level_codes: bool = False,
        derived: Mapping[str, str] | None = None,
        **arguments: Any,
    ) -> Encoding:
        """Learn the schema from the training rows, and fit an encoder to each column.

        Args:
            level_codes: Whether each unordered column gives its code in place of indicators.
            derived: A formula for each further column, such as "loan / income".
            arguments: The constraints and other arguments of `column_roles`.
        """
        frame = named(frame)
        refuse_over(frame.shape[1], MAX_COLUMNS, "columns")
        weight = np.ones(len(frame)) if weight is None else effective(weight)
        roles = column_roles(list(frame.columns), **arguments)
        learned = [learn_column(frame[name], role.hints, weight) for name, role in roles.items()]
        columns, all_codes = [each[0] for each in learned], [each[1] for each in learned]
        if any(map(has_effects, columns)):
            target = unexplained(target, weight, columns, all_codes)
        encoders: list[ColumnEncoder] = []
        for role, column, codes in zip(roles.values(), columns, all_codes, strict=True):
            if role.is_exposure:
                encoders.append(ExposureEncoder(column))
            elif column.is_ordered:
                encoders.append(fit_number_encoder(column, role, codes, weight))
            else:
                encoders.append(fit_category_encoder(column, codes, target, weight, level_codes))
        warn_of_hidden_ratios(encoders, all_codes)
        encoding = cls(encoders)
        if derived:
            computed = fit_derived(derived, encoders, np.column_stack(all_codes), weight)
            encoding = cls(encoders, derived=computed)
        refuse_over(len(encoding.inputs), MAX_INPUTS, "inputs once its text columns are expanded")
        if not encoding.inputs:
            raise InputError("The table has no column besides the exposure. Add a feature.")
        return encoding

    @cached_property
    def schema(self) -> Schema:
        """The raw columns, as training had them."""
        return Schema(tuple(encoder.column for encoder in self.encoders), self.file)

    @property
    def names(self) -> list[str]:
        """The raw columns' names."""
        return self.schema.names

    @cached_property
    def inputs(self) -> list[Input]:
        """The network's inputs, in order."""
        return [each for encoder in self.all_encoders for each in encoder.inputs()]

    @property
    def all_encoders(self) -> list[ColumnEncoder]:
        """The encoders of the raw columns and then of the derived ones, as in `with_derived`."""
        return [*self.encoders, *(each.encoder for each in self.derived)]

    def sources(self, network_input: Input) -> Mapping[int, int | None]:
        """The positions of the raw columns that an input reads, and how it moves with each.

        That is 1 if it never falls as the column rises along its order, -1 if it never rises, 0 if
        it does not move, and None if that is not known or the column has no order.
        """
        is_flag = network_input.kind == "flag"
        for each in self.derived:
            if each.encoder.name == network_input.column:
                return {
                    k: 0 if is_flag and sign is not None else sign for k, sign in each.signs.items()
                }
        position = self.schema.position(network_input.column)
        if not self.schema[position].is_ordered:
            return {position: None}
        return {position: 0 if is_flag else 1}

    @property
    def domain(self) -> Domain:
        """The box of the network's inputs. Every encoded row lies inside it."""
        low, high = np.array([(each.low, each.high) for each in self.inputs], np.float32).T
        codes = {j: range(int(e.high) + 1) for j, e in enumerate(self.inputs) if e.kind == "code"}
        return Domain(low, high, names=_distinct(e.name for e in self.inputs), discrete=codes)

    @property
    def constraints(self) -> Constraints:
        """The constraints on the network's inputs."""
        inputs = list(enumerate(self.inputs))
        constraints = Constraints(
            increasing=[position for position, each in inputs if each.direction > 0],
            decreasing=[position for position, each in inputs if each.direction < 0],
            convex=[position for position, each in inputs if each.curvature > 0],
            concave=[position for position, each in inputs if each.curvature < 0],
        )
        constraints.n_features = len(inputs)
        return constraints

    @property
    def chunk_rows(self) -> int:
        """How many rows to expand at a time, for bounded memory."""
        return min(8192, max(256, _CHUNK_CELLS // len(self.inputs)))

    def as_read_from(self, source: Schema) -> Encoding:
        """The encoding with the units and conventions of the file that its rows came from."""
        encoders = []
        for encoder in self.encoders:
            in_file = source[encoder.name]
            column = replace(encoder.column, unit=in_file.unit, date_order=in_file.date_order)
            encoders.append(replace(encoder, column=column))
        return replace(self, encoders=encoders, file=source.file)

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """The codes (rows, columns) of a frame, with a warning where it is unlike training."""
        codes = np.empty((len(frame), len(self.encoders)))
        for position, cells in enumerate(self.schema.select(frame)):
            encoder = self.encoders[position]
            codes[:, position] = column_codes = encoder.column.read(cells)
            encoder.check(cells, column_codes)
        return codes

    def read_few(self, x: object, by_name: bool) -> np.ndarray | None:
        """The codes of a few rows of plain cells, without the cost that pandas has for a column.

        None if `x` needs `read`: it is long, or has something to convert, refuse or warn of.
        """
        names = self.names
        if isinstance(x, pd.DataFrame) and 0 < len(x) < FEWEST_FOR_DRIFT:
            rows = x.to_numpy(dtype=object)
            if by_name:
                names = [str(name) for name in x.columns.tolist()]
        elif type(x) is np.ndarray and x.ndim == 2 and x.dtype.kind in "biufOU":
            rows = x
        else:
            return None
        place = {name: position for position, name in enumerate(names)}
        has_columns = len(place) == rows.shape[1] and all(name in place for name in self.names)
        if not (has_columns and 0 < len(rows) < FEWEST_FOR_DRIFT):
            return None
        columns = self.schema.columns
        found = [[each.code_of(row[place[each.name]]) for each in columns] for row in rows.tolist()]
        if any(None in row for row in found):
            return None
        codes = np.array(found, dtype=np.float64)
        if self.exposure is not None and not (codes[:, self.exposure] > 0).all():
            return None
        return codes

    @cached_property
    def exposure(self) -> int | None:
        """The position of the column that the prediction is proportional to, if there is one."""
        for position, encoder in enumerate(self.encoders):
            if isinstance(encoder, ExposureEncoder):
                return position
        return None

    def write(self, codes: np.ndarray) -> pd.DataFrame:
        """The frame that these codes stand for."""
        return self.schema.write(codes)

    @cached_property
    def expand(self) -> Callable[[Tensor], Tensor]:
        """Maps float64 codes (rows, raw columns) to the network's float32 inputs."""
        expansion = Expansion(self.inputs, [each.name for each in self.all_encoders])
        return partial(self._derive_and_expand, expansion) if self.derived else expansion

    def with_derived(self, codes: np.ndarray) -> np.ndarray:
        """The codes of the raw columns, and then those of the derived ones."""
        return self._with_derived(torch.tensor(codes, device="cpu")).numpy()

    def _with_derived(self, codes: Tensor) -> Tensor:
        computed = (compute(each.expression, codes)[:, None] for each in self.derived)
        return torch.cat([codes, *computed], dim=1)

    def _derive_and_expand(self, expansion: Expansion, codes: Tensor) -> Tensor:
        return expansion(self._with_derived(codes))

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
        """The inputs to train on.

        Unlike with `expand`, a flag that is set is always 1, and no row's own target, or its
        group's, enters its level effects.
        """
        rows = self.expand_rows(codes)
        weight = np.ones(len(codes)) if weight is None else effective(weight)
        if any(map(has_effects, self.schema)):
            target = unexplained(target, weight, self.schema.columns, list(codes.T))
        for position, each in enumerate(self.inputs):
            if each.kind == "flag":
                rows[:, position] = rows[:, position] > 0
            elif each.kind == "effect":
                levels = codes[:, self.schema.position(each.column)].astype(int)
                effects = cross_fitted(levels, target, weight, groups)
                rows[:, position] = torch.from_numpy(effects.clip(each.low, each.high))
        return rows

    def to_json(self) -> dict[str, Any]:
        """The schema and the encoders as JSON values."""
        entry = _encoders_to_json(self.encoders, self.file)
        if self.derived:
            entry["derived"] = _encoders_to_json([each.encoder for each in self.derived], None)
            entry["derived"]["formulas"] = [each.formula for each in self.derived]
        return entry

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> Encoding:
        """The inverse of `to_json`."""
        schema = Schema.from_json(entry["schema"])
        encoders = _encoders_from_json(schema, entry["encoders"])
        if "derived" not in entry:
            return cls(encoders, schema.file)
        computed = Schema.from_json(entry["derived"]["schema"])
        formulas = dict(zip(computed.names, entry["derived"]["formulas"], strict=True))
        own_encoders = _encoders_from_json(computed, entry["derived"]["encoders"])
        return cls(encoders, schema.file, rebuild_derived(formulas, own_encoders, encoders))


def _encoders_to_json(
    encoders: Sequence[ColumnEncoder], file: FileConventions | None
) -> dict[str, Any]:
    schema = Schema(tuple(encoder.column for encoder in encoders), file)
    return {"schema": schema.to_json(), "encoders": [_encoder_to_json(each) for each in encoders]}


def _encoders_from_json(schema: Schema, entries: list[dict[str, Any]]) -> list[Any]:
    encoders = []
    for column, entry in zip(schema, entries, strict=True):
        settings = {key: value for key, value in entry.items() if key != "encoder"}
        settings |= {
            key: tuple(value) for key, value in settings.items() if isinstance(value, list)
        }
        encoders.append(_ENCODERS[entry["encoder"]](column, **settings))
    return encoders


def _encoder_to_json(encoder: ColumnEncoder) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    entry["encoder"] = next(name for name, kind in _ENCODERS.items() if type(encoder) is kind)
    for field in fields(encoder):
        value = getattr(encoder, field.name)
        if field.name != "column":
            entry[field.name] = list(value) if isinstance(value, tuple) else value
    return entry


def _distinct(names: Iterable[str]) -> list[str]:
    """Tell apart inputs that came to share a name, as a column "a=b" and level "b" of "a" do."""
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "'"
        taken[name] = None
    return list(taken)
