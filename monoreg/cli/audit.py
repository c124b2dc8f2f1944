"""The verb `audit`, which proves or refutes a saved model's constraints."""

import math
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import monoreg
from monoreg.checks.tables.rates import table_rates
from monoreg.checks.tables.record import write_verdict
from monoreg.cli.foreign import (
    FOREIGN_KEYS,
    asked_directions,
    constraints_on,
    foreign_constraints,
    foreign_rows,
)
from monoreg.cli.inputs import FILE_KEYS, ModelInput, load_estimator
from monoreg.cli.overrides import settings
from monoreg.errors import InputError
from monoreg.frontends.files.opening import open_foreign
from monoreg.frontends.registry import Model
from monoreg.spec.claims import AnyConstraints

_EXIT_STATUS = {"proved": 0, "refuted": 1, "unknown": 3}
_MOST_RATE_ROWS = 10_000  # They give a rate to within one point, in seconds.

# A model, its constraints (None for those that it states), and the rows if there are any.
_Question = tuple[Model, AnyConstraints | None, pd.DataFrame | None]


def audit(overrides: Sequence[str]) -> int:
    """Print the verdict on a saved model, and return it as the exit status."""
    keys = {"model_file": ..., "input": None, "output": None, "budget": "10"}
    given = settings("audit", overrides, **keys, **FOREIGN_KEYS, **FILE_KEYS)
    budget, output = budget_of(given), output_path(given, "verdict.json")
    model, constraints, rows = question_of(given)
    try:
        verdict = monoreg.audit(model, constraints, data=rows, budget=budget)
    except InputError as error:
        raise InputError(f"Cannot audit {given['model_file']}. {error}") from error
    print(verdict)
    if output:
        rate, count = None, 0 if rows is None else min(len(rows), _MOST_RATE_ROWS)
        if rows is not None and verdict.status != "proved":
            sample = {"data": rows.sample(count, random_state=0)}
            rate = table_rates(model, constraints, None, sample, n=1)["data"]
        write_verdict(output, verdict, rate, count, model_file=given["model_file"])
    return _EXIT_STATUS[verdict.status]


def budget_of(given: Mapping[str, Any]) -> float:
    """The seconds that `budget=` gives."""
    budget = float(pd.to_numeric(given["budget"], errors="coerce"))
    if not 0 < budget < math.inf:
        raise InputError(f"budget is {given['budget']!r}. Give a number of seconds above 0.")
    return budget


def question_of(given: Mapping[str, Any]) -> _Question:
    """The model in `model_file=`, with the constraints and the rows that the other keys give."""
    foreign = open_foreign(Path(given["model_file"]).expanduser())
    return _own(given) if foreign is None else _foreign(foreign, given)


def output_path(given: Mapping[str, Any], example: str) -> Path | None:
    """The file that `output=` names, unless writing it would replace one of the inputs."""
    if given["output"] is None:
        return None
    path = Path(given["output"]).expanduser()
    for key in ("model_file", "input"):
        source = Path(given[key] or "").expanduser()
        if path.is_file() and source.is_file() and path.samefile(source):
            raise InputError(f"output would replace {key}, {path}. Give another file.")
    if path.is_dir():
        raise InputError(f"output is the folder {path}. Give a file, such as {example}.")
    return path


def _own(given: Mapping[str, Any]) -> _Question:
    model = load_estimator(given["model_file"])
    for key in ("features", "categories"):
        if given[key]:
            raise InputError(f"{given['model_file']} knows its own columns. Leave out {key}=.")
    rows = None if given["input"] is None else ModelInput(model, given).features()
    encoding = model.encoding_
    stored = {each.name: each.direction for each in encoding.encoders if each.direction}
    asked = asked_directions(given, encoding.names)
    orders = {
        column.name: [level for level in column.levels if level is not None]
        for column in encoding.schema
        if column.kind == "ordered"
    }
    as_asked = orders | {name: _numbers_ascending(orders[name]) for name in asked if name in orders}
    if (not asked or asked == stored) and as_asked == orders and not given["class"]:
        return model, None, rows
    if rows is None:
        raise InputError("To check other constraints than the model's own, give rows as input=.")
    for name, order in as_asked.items():
        column = encoding.schema[name]  # It reads any spelling of a level, and writes its own.
        cells = column.write(column.read(rows[name]))
        rows[name] = pd.Categorical(cells, categories=order, ordered=True)
    return model, constraints_on(model, asked or stored, given["class"]), rows


def _foreign(model: Model, given: Mapping[str, Any]) -> _Question:
    if given["input"] is None:
        raise InputError(
            f"To audit {given['model_file']}, give rows as input=. They set the domain."
        )
    rows = foreign_rows(model, given)
    for name in asked_directions(given, list(rows)):
        if rows[name].dtype == "category" and rows[name].cat.ordered:
            order = _numbers_ascending(rows[name].cat.categories.tolist())
            rows[name] = rows[name].cat.reorder_categories(order)
    return model, foreign_constraints(model, given, list(rows)), rows


def _numbers_ascending(levels: Sequence[Hashable]) -> list[Hashable]:
    """The levels, with those that are numbers sorted among themselves.

    A direction that the user asks for is about the numbers, in whatever order a model has them.
    """
    numbers = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").dropna()
    ordered = list(levels)
    for place, source in zip(numbers.index, numbers.sort_values(kind="stable").index, strict=True):
        ordered[place] = levels[source]
    return ordered
