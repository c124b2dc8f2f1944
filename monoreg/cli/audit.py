"""The verb `audit`, which proves or refutes a saved model's constraints."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import monoreg
from monoreg.checks.external.files.opening import open_foreign
from monoreg.checks.external.files.record import write_verdict
from monoreg.cli.foreign import foreign_directions, foreign_rows
from monoreg.cli.inputs import FILE_KEYS, ModelInput, load_estimator, names, settings
from monoreg.errors import InputError, suggest
from monoreg.spec.constraints import DIRECTIONS, Constraints

_EXIT_STATUS = {"proved": 0, "refuted": 1, "unknown": 3}
_KEYS = dict.fromkeys(("input", "output", "increasing", "decreasing", "features", "class"))
_RATE_ROWS = 10_000


def audit(overrides: Sequence[str]) -> int:
    """Print the verdict on a saved model, and return it as the exit status."""
    given = settings("audit", overrides, model_file=..., budget="10", **_KEYS, **FILE_KEYS)
    budget = float(pd.to_numeric(given["budget"], errors="coerce"))
    if not 0 < budget < math.inf:
        raise InputError(f"budget is {given['budget']!r}. Give a number of seconds above 0.")
    output = _output(given)
    foreign = open_foreign(Path(given["model_file"]).expanduser())
    model, constraints, rows = _own(given) if foreign is None else _foreign(foreign, given)
    try:
        verdict = monoreg.audit(model, constraints, data=rows, budget=budget)
    except InputError as error:
        raise InputError(f"Cannot audit {given['model_file']}. {error}") from error
    print(verdict)
    if output:
        rates, count = _rates(model, constraints is None, verdict, rows)
        write_verdict(output, verdict, rates, count, model_file=given["model_file"])
    return _EXIT_STATUS[verdict.status]


def _output(given: dict[str, Any]) -> Path | None:
    if given["output"] is None:
        return None
    path = Path(given["output"]).expanduser()
    for key in ("model_file", "input"):
        if given[key] and path.resolve() == Path(given[key]).expanduser().resolve():
            raise InputError(f"output would replace {key}, {path}. Give another file.")
    if path.is_dir():
        raise InputError(f"output is the folder {path}. Give a file, such as verdict.json.")
    return path


def _own(given: dict[str, Any]) -> tuple[Any, Any, pd.DataFrame | None]:
    model = load_estimator(given["model_file"])
    if given["features"]:
        raise InputError(f"{given['model_file']} names its own columns. Leave out features=.")
    rows = None if given["input"] is None else ModelInput(model, given).features()
    columns = model.encoding_.columns
    stored = {column.name: column.direction for column in columns if column.direction}
    asked = _directions(given, [column.name for column in columns])
    if rows is not None:
        ordered = [each for each in columns if each.direction and hasattr(each, "levels")]
        rows = rows.assign(**{c.name: _in_order(rows[c.name], c.levels) for c in ordered})
    if (not asked or asked == stored) and not given["class"]:
        return model, None, rows
    if rows is None:
        raise InputError("To check other constraints than the model's own, give rows as input=.")
    return model, _constraints(model, asked or stored, given["class"]), rows


def _in_order(cells: pd.Series, levels: Sequence[str]) -> pd.Series:
    known = cells.dropna().isin(levels).all()
    return cells.astype(pd.CategoricalDtype(levels, ordered=True)) if known else cells


def _foreign(model: Any, given: dict[str, Any]) -> tuple[Any, Any, pd.DataFrame]:
    if given["input"] is None:
        raise InputError(
            f"To audit {given['model_file']}, give rows as input=. They set the domain."
        )
    rows = foreign_rows(model, given)
    directions = _directions(given, list(rows)) or foreign_directions(model, list(rows))
    if not directions:
        raise InputError(
            f"{given['model_file']} states no constraints. Say what to check, as in "
            f"'increasing=[{rows.columns[0]}]' or 'decreasing=[{rows.columns[-1]}]'."
        )
    return model, _constraints(model, directions, given["class"]), rows


def _directions(given: dict[str, Any], columns: list[str]) -> dict[str, int]:
    """The directions that the settings ask for. Names match as those in a file's header do."""

    def key(name: str) -> str:
        return str(name).casefold().replace("_", " ")

    known = {key(column): column for column in columns} | {column: column for column in columns}
    directions: dict[str, int] = {}
    for kind, sign in DIRECTIONS.items():
        for name in names(given[kind]):
            if (column := known.get(name, known.get(key(name)))) is None:
                raise InputError(f"The model reads no column {name!r}. {suggest(name, columns)}")
            if directions.setdefault(column, sign) != sign:
                raise InputError(
                    f"{name!r} is both increasing and decreasing. Keep it in one list."
                )
    return directions


def _constraints(model: Any, directions: dict[Any, int], label: str | None = None) -> Any:
    constraints = Constraints(*([f for f in directions if directions[f] == s] for s in (1, -1)))
    if label is None:
        return constraints
    classes = pd.Series(getattr(model, "classes_", ())).tolist()
    position = int(label) if label.isdecimal() else label
    return {{str(each): each for each in classes}.get(label, position): constraints}


def _rates(
    model: Any, own: bool, verdict: monoreg.Audit, rows: pd.DataFrame | None
) -> tuple[dict[Any, float], int]:
    """For each feature, the share of rows on which a sweep along it goes the wrong way."""
    if rows is None:
        return {}, 0
    rates = {feature: 0.0 for feature, status in verdict.by_feature.items() if status == "proved"}
    left = {c.feature: c.direction for c in verdict.claims if c.feature not in rates}
    left = {f: sign for f, sign in left.items() if rows[f].notna().any()}
    sample = rows.sample(min(len(rows), _RATE_ROWS), random_state=0)
    if left:
        constraints, output = _constraints(model, left), verdict.claims[0].output
        outputs = range(len(model.fitted_.output_names)) if own else [output]
        each = constraints if list(outputs) == [None] else dict.fromkeys(outputs, constraints)
        counted = monoreg.violation_rates(model.response if own else model, each, data=sample, n=1)
        rates |= counted["data"].by_feature
    return rates, len(sample)
