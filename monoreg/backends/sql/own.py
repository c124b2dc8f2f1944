"""The columns of one of monoreg's estimators, read in SQL as its `Encoding` reads them."""

import math
import string
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch

from monoreg.backends.special_codes import rounded_special_codes
from monoreg.backends.sql import cells
from monoreg.backends.sql.expressions import (
    Sql,
    binary,
    call,
    case,
    cast,
    chain,
    is_in,
    is_null,
    negated,
    null,
    number,
    text,
)
from monoreg.backends.sql.query import Query
from monoreg.backends.sql.source import Source
from monoreg.checks.tables.domains.table_domain import TableDomain
from monoreg.encoding.encoding import Encoding
from monoreg.encoding.expansion import Expansion, Input
from monoreg.ir.features import DescribedFeature, FeatureForm, Features
from monoreg.schema import formulas
from monoreg.schema.column import REAL, Column
from monoreg.schema.levels import BLANKS
from monoreg.schema.schema import Schema

_TO_LOOKUP_KEY = str.maketrans(string.ascii_uppercase, string.ascii_lowercase, BLANKS)


@dataclass(eq=False)
class EncodedSource(Source):
    """Its columns are the raw ones and then the derived ones, so each input reads just one."""

    encoding: Encoding = field(kw_only=True)

    @classmethod
    def read(cls, query: Query, encoding: Encoding) -> Self:
        """Define each column's code in the query."""
        codes, refusals = [], []
        for position, column in enumerate(encoding.schema):
            if column.has_levels:
                code, is_blank = _level_code(query, column)
                if column.is_ordered:
                    refusals.append(binary(is_null(code), "AND", negated(is_blank)))
            else:
                code = _number_code(query, column)
            if position == encoding.exposure:
                refusals.append(binary(is_null(code), "OR", binary(code, "<=", number(0))))
            codes.append(code)
        for derived in encoding.derived:
            formula = _formula(query, derived.expression, codes)
            codes.append(query.define(derived.encoder.name, formula))
        schema = Schema(tuple(_of_codes(each.column) for each in encoding.all_encoders))
        rows = np.array([[column.low for column in schema]])
        domain = TableDomain(schema, schema.names, rows, np.zeros(0, bool), array=REAL)
        return cls(domain, codes, refusals, encoding=encoding)

    def on_codes(self, features: Features) -> Features:
        names, inputs = self.domain.schema.names, self.encoding.inputs
        # The encoding clips each number, so an input is constant beyond its column's range.
        described = [
            DescribedFeature(frozenset([names.index(each.column)]), FeatureForm.MONOTONE)
            for each in inputs
        ]
        expansion = Expansion(inputs, names)
        return Features(described, lambda codes: expansion(torch.from_numpy(codes)).numpy())

    def feature_values(self, query: Query) -> list[Sql]:
        names = self.domain.schema.names
        return [
            _input(query, each, self.codes[names.index(each.column)])
            for each in self.encoding.inputs
        ]


def _input(query: Query, recipe: Input, code: Sql) -> Sql:
    """One input of the network, as `Expansion` computes it."""
    if recipe.kind in ("value", "code"):
        clipped = _clipped(code, *recipe.clip)
        value = binary(binary(clipped, "-", number(recipe.offset)), "*", number(recipe.scale))
    elif recipe.kind == "effect":
        value = case([(number(k), number(x)) for k, x in enumerate(recipe.table)], null(), of=code)
    else:
        levels = [] if math.isnan(recipe.level) else [number(recipe.level)]
        value = case([(level, number(recipe.on_value)) for level in levels], number(0), of=code)
    absent = [is_null(code), *(binary(code, "=", number(each)) for each in recipe.as_missing)]
    value = case([(chain("OR", absent), number(recipe.missing))], value)
    value = query.define(recipe.name, cast(value, "double"))
    # Veltkamp's splitting rounds to the 24 bits of a float32, a type that SQLite lacks.
    shifted = binary(value, "*", number(2**29 + 1))
    return query.define(recipe.name, binary(shifted, "-", binary(shifted, "-", value)))


def _clipped(value: Sql, low: float, high: float) -> Sql:
    ends = [(symbol, end) for symbol, end in (("<", low), (">", high)) if math.isfinite(end)]
    return case([(binary(value, symbol, number(end)), number(end)) for symbol, end in ends], value)


def _of_codes(column: Column) -> Column:
    """The codes as numbers. Any may be missing, and any real number is taken for a whole one."""
    values = tuple(column.pieces()[0].tolist()) if column.has_levels else None
    # A margin, so that a special code at an end of the range has ordinary numbers on both sides.
    low, high = np.nextafter([column.low, column.high], [-np.inf, np.inf])
    if values:
        low, high = values[0], values[-1]
    name, special = column.name, column.special
    return Column(name, "number", low, high, values=values, missing=True, special=special)


def _number_code(query: Query, column: Column) -> Sql:
    if column.kind in ("date", "duration"):
        return query.define(column.name, cells.as_days(query, column.name, column.kind))
    code = query.define(column.name, cells.as_number(query, column.name, column.kind == "boolean"))
    rounded = [(number(seen), number(each)) for seen, each in rounded_special_codes(column).items()]
    return query.define(column.name, case(rounded, code, of=code))


def _level_code(query: Query, column: Column) -> tuple[Sql, Sql]:
    """The three steps of `Spellings.find`, and whether the cell is blank.

    Each step lists only the spellings that the steps after it would get wrong, which for most
    columns leaves one look-up.
    """
    cell = call("COALESCE", cells.as_text(query, column.name), text(""))
    squeezed = query.define(f"{column.name} squeezed", cells.without_blanks(cell))
    exact, lowered = column.spellings.exact, column.spellings.lowered
    by_squeezed = {
        key: code
        for key, code in exact.items()
        if key == _squeezed(key) and lowered.get(key.translate(_TO_LOOKUP_KEY)) != code
    }
    by_cell = {key: code for key, code in exact.items() if exact[_squeezed(key)] != code}
    code = null()
    for table, spelling in [
        (lowered, query.define(f"{column.name} lowered", cells.in_lower_case(query, squeezed))),
        (by_squeezed, squeezed),
        (by_cell, cell),
    ]:
        # No database's text holds the character NUL, and no query may.
        branches = [(text(key), number(each)) for key, each in table.items() if "\0" not in key]
        code = case(branches, code, of=spelling)
    return query.define(column.name, code), binary(squeezed, "=", text(""))


def _squeezed(label: str) -> str:
    return "".join(character for character in label if character not in BLANKS)


def _formula(query: Query, expression: formulas.Expression, codes: list[Sql]) -> Sql:
    def inner(operand: formulas.Expression) -> Sql:
        return _formula(query, operand, codes)

    match expression:
        case formulas.Cell(position):
            return codes[position]
        case formulas.Constant(value):
            return cast(number(value), "double")
        case formulas.Operation("/", left, right):
            return binary(inner(left), "/", call("NULLIF", inner(right), number(0)))
        case formulas.Operation(symbol, left, right):
            return binary(inner(left), symbol, inner(right))
        case formulas.MissingIf(operand, test, values):
            if not values:
                return inner(operand)
            return case([(is_in(inner(test), [*map(number, values)]), null())], inner(operand))
        case formulas.Clipped(operand, low, high):
            return _clipped(query.define("operand", inner(operand)), low, high)
