"""One HTML file from which a validator can judge a fitted model."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from monoreg import __version__
from monoreg.atomic import replacing
from monoreg.checks.audit import audit
from monoreg.checks.verdict import Audit
from monoreg.errors import InputError
from monoreg.frontends.boosters.threads import safe_threads
from monoreg.frontends.registry import Model
from monoreg.models.estimators.base import MonotoneEstimator
from monoreg.models.explain.contradictions import STANDARD_ERRORS
from monoreg.models.report import figures, stability
from monoreg.models.report.baselines import FOLDS, baselines
from monoreg.models.report.columns import CURVE_ROWS, column_sections
from monoreg.models.report.reviewed import LabelledRows, Reviewed, review_foreign, review_own
from monoreg.models.report.scores import Score, far_apart, scores_with_margins
from monoreg.reporting.pages import format_number, render_page
from monoreg.spec.claims import AnyConstraints

_MOST_TABLE_ROWS = 200  # of an additive model's term. Only a column of many levels has more.


def write_report(
    model: Model,
    X: Any,
    y: Any,
    path: str | os.PathLike[str],
    sample_weight: Any = None,
    *,
    train: tuple[Any, ...] | None = None,
    description: Mapping[str, Any] | None = None,
    verdict: Audit | None = None,
    output: Hashable = None,
    constraints: AnyConstraints | None = None,
    loss: str | None = None,
    quantile: float = 0.5,
    power: float = 1.5,
) -> Path:
    """Write the verdict, scores, lift, calibration and each column's fit as one HTML file.

    Args:
        model: One of monoreg's estimators, or another library's model, as `audit` takes it.
        X, y, sample_weight: The rows to judge the model on, which it should not have seen.
        train: `(X, y)` or `(X, y, weights)` that the model was fitted on. The GLM and the constant
            are fitted on them too, and without them on the given rows, the GLM by cross-validation.
        description: Further lines on the data and the split, as `{label: text}`.
        verdict: The model's audit, if it has been run already.
        output: The quantile or class whose curves are drawn, as in `explain`.
        constraints: For another library's model, what to audit.
        loss, quantile, power: For another library's regression, what to score it by, as in
            `MonotoneRegressor`. By default the squared error.

    >>> import numpy as np
    >>> from monoreg.models import MonotoneRegressor
    >>> X = np.random.default_rng(0).random((60, 2))
    >>> model = MonotoneRegressor(increasing=[0]).fit(X[:40], X[:40, 0])
    >>> "proved" in write_report(model, X[40:], X[40:, 0], "report.html").read_text("utf-8")
    True
    """
    path, scored, training = Path(path), (X, y, sample_weight), _training_rows(train)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file's name, as {path / 'report.html'}.")
    with safe_threads(model):
        if isinstance(model, MonotoneEstimator):
            if constraints is not None or loss is not None:
                raise InputError(
                    f"A {type(model).__name__} has its own constraints and loss. Leave those out."
                )
            reviewed = review_own(model, scored, training, output)
            verdict = verdict or model.audit(X)
        else:
            settings = {"quantile": quantile, "power": power}
            reviewed = review_foreign(
                model, scored, training, output, constraints, loss, **settings
            )
            if verdict is None and constraints is not None:
                verdict = audit(model, constraints, data=X)
        unit = "rows" if sample_weight is None else "weight"
        if reviewed.model.exposure is not None:
            unit = "exposure"
        page = _page(reviewed, verdict, getattr(y, "name", None), unit, description or {})
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return path


@dataclass(frozen=True)
class _OutputSection:
    """One output's scores, by row and heading. `gap` names one that training gives far apart."""

    name: str
    scores: dict[str, dict[str, Score]]
    gap: str | None
    figure: str


def _training_rows(train: Any) -> LabelledRows | None:
    if train is None:
        return None
    if not (isinstance(train, tuple | list) and len(train) in (2, 3)):
        raise InputError("train must be (X, y) or (X, y, weights).")
    return train[0], train[1], train[2] if len(train) == 3 else None


def _page(
    reviewed: Reviewed,
    verdict: Audit | None,
    target: Hashable,
    unit: str,
    description: Mapping[str, Any],
) -> str:
    sets = {"Training rows": reviewed.train, "Scored rows": reviewed.scored}
    return render_page(
        __package__,
        "report.html.jinja",
        target=target,
        written=f"{date.today()} by monoreg {__version__}",
        verdict=verdict,
        description={**reviewed.lines, **description},
        samples={name: rows.outcomes[reviewed.output] for name, rows in sets.items() if rows},
        unit=unit,
        outcome=reviewed.scored.outcomes[reviewed.output],
        folds=FOLDS if reviewed.train is None else None,
        threshold=STANDARD_ERRORS,
        shifts=(stability.SOME_SHIFT, stability.LARGE_SHIFT),
        curve_rows=CURVE_ROWS,
        outputs=[_output_section(reviewed, k) for k in range(len(reviewed.scored.outcomes))],
        features=column_sections(reviewed, verdict, unit),
        tables={name: _cells(table) for name, table in reviewed.tables.items()},
        table_unit=next((table.columns[-1] for table in reviewed.tables.values()), None),
    )


def _output_section(reviewed: Reviewed, output: int) -> _OutputSection:
    outcome, train = reviewed.scored.outcomes[output], None
    if reviewed.train is not None:
        train = reviewed.train.codes, reviewed.train.outcomes[output]
    peers = baselines(reviewed.model, (reviewed.scored.codes, outcome), train)
    outcomes = {"Model": outcome, **peers}
    table = {name: scores_with_margins(each) for name, each in outcomes.items()}
    gap = None
    if train is not None:
        in_training = table["Model, on the training rows"] = scores_with_margins(train[1])
        gap = far_apart(in_training, table["Model"])
    return _OutputSection(outcome.name, table, gap, figures.lift_and_calibration(outcomes))


def _cells(table: pd.DataFrame) -> list[list[str]]:
    """An additive model's term as rows of text, under a header. A pair's is a grid."""
    heading, scores = str(table.columns[-1]).replace("_", " "), table.iloc[:, -1].map(format_number)
    if "band_2" in table:
        across = list(dict.fromkeys(table["band_2"]))
        grid = scores.to_numpy().reshape(-1, len(across)).tolist()
        down = table["band_1"].iloc[:: len(across)]
        return [["", *across], *([band, *row] for band, row in zip(down, grid, strict=True))]
    bands = table.get("band", ["every row"])
    rows = [[band, score] for band, score in zip(bands, scores, strict=True)]
    if len(rows) > _MOST_TABLE_ROWS:
        rows[_MOST_TABLE_ROWS:] = [[f"and {len(rows) - _MOST_TABLE_ROWS:,} more in tables()", ""]]
    return [["", heading], *rows]
