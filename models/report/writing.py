"""One HTML file from which a validator can judge a fitted estimator."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from monoreg import __version__
from monoreg.atomic import replacing
from monoreg.checks.verdict import Audit
from monoreg.encoding.columns import ColumnEncoder, NumberEncoder
from monoreg.errors import InputError
from monoreg.models.estimators.base import MonotoneEstimator
from monoreg.models.explain.bands import bands, span
from monoreg.models.explain.contradictions import STANDARD_ERRORS, find_contradiction
from monoreg.models.explain.curves import Curve, response_curves
from monoreg.models.explain.outcomes import read_outcomes
from monoreg.models.explain.outputs import choose_output, sample_positions
from monoreg.models.explain.plots import by_influence
from monoreg.models.fitting.fitted import FittedModel
from monoreg.models.report import figures
from monoreg.models.report.baselines import FOLDS, CodedRows, baselines
from monoreg.models.report.scores import scores
from monoreg.reporting.pages import render_page
from monoreg.schema.column import Column

_MOST_FIGURES = 60  # Each takes a tenth of a second, and some 30 kB.
_DIRECTIONS = {1: "increasing", -1: "decreasing"}
_CURVATURES = {1: "convex", -1: "concave"}


def write_report(
    model: MonotoneEstimator,
    X: Any,
    y: Any,
    path: str | os.PathLike[str],
    sample_weight: Any = None,
    *,
    train: tuple[Any, ...] | None = None,
    description: Mapping[str, Any] | None = None,
    verdict: Audit | None = None,
    output: Hashable = None,
) -> Path:
    """Write the verdict, scores, lift, calibration and each column's fit as one HTML file.

    Args:
        X, y, sample_weight: The rows to judge the model on, which it should not have seen.
        train: `(X, y)` or `(X, y, weights)` that the model was fitted on. The GLM and the constant
            are fitted on them too, and without them on the given rows, the GLM by cross-validation.
        description: Further lines on the data and the split, as `{label: text}`.
        verdict: The model's audit, if it has been run already.
        output: The quantile or class whose curves are drawn, as in `explain`.

    >>> from monoreg.models import MonotoneRegressor
    >>> X = np.random.default_rng(0).random((60, 2))
    >>> model = MonotoneRegressor(increasing=[0]).fit(X[:40], X[:40, 0])
    >>> "proved" in write_report(model, X[40:], X[40:, 0], "report.html").read_text("utf-8")
    True
    """
    _check(model, Path(path), train)
    fitted, place = model.fitted_, choose_output(model.fitted_, output)
    given = _samples(fitted, X, y, sample_weight)
    known = [None] * len(given) if train is None else _samples(fitted, *train)
    verdict = verdict or model.audit(X)
    unit = "rows" if sample_weight is None else "weight"
    if fitted.exposure is not None:
        unit = "exposure"
    samples = {"Training rows": known[place], "Scored rows": given[place]}
    page = render_page(
        __package__,
        "report.html.jinja",
        target=getattr(y, "name", None),
        written=f"{date.today()} by monoreg {__version__}",
        verdict=verdict,
        description={**_model_lines(fitted), **(description or {})},
        samples={name: rows[1] for name, rows in samples.items() if rows},
        unit=unit,
        outcome=given[place][1],
        folds=FOLDS if train is None else None,
        threshold=STANDARD_ERRORS,
        outputs=[_output(fitted, *pair) for pair in zip(given, known, strict=True)],
        features=_features(fitted, given[place], known[place], place, unit, verdict),
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return Path(path)


def _check(model: Any, path: Path, train: Any) -> None:
    if not isinstance(model, MonotoneEstimator):
        raise InputError(
            f"The model is a {type(model).__name__}. Give a MonotoneClassifier or a "
            "MonotoneRegressor; `monoreg.audit` takes other models."
        )
    check_is_fitted(model)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file's name, as {path / 'report.html'}.")
    if train is not None and not (isinstance(train, tuple | list) and len(train) in (2, 3)):
        raise InputError("train must be (X, y) or (X, y, weights).")


def _samples(fitted: FittedModel, *rows: Any) -> list[CodedRows]:
    codes, outcomes = read_outcomes(fitted, *rows)
    return [(codes, outcome) for outcome in outcomes]


def _model_lines(fitted: FittedModel) -> dict[str, str]:
    objective = fitted.objective
    lines = {
        "Model": type(fitted.predictor).__name__,
        "Loss": f"{objective.name}, with the {objective.link_name} link",
    }
    if fitted.exposure is not None:
        lines["Exposure"] = fitted.encoding.names[fitted.exposure]
    return lines


def _output(fitted: FittedModel, given: CodedRows, train: CodedRows | None) -> dict[str, Any]:
    outcomes = {"Model": given[1], **baselines(fitted, given, train)}
    table = {name: scores(outcome) for name, outcome in outcomes.items()}
    if train is not None:
        table["Model, on the training rows"] = scores(train[1])
    figure = figures.lift_and_calibration(outcomes)
    return {"name": given[1].name, "scores": table, "figure": figure}


def _features(
    fitted: FittedModel,
    given: CodedRows,
    train: CodedRows | None,
    place: int,
    unit: str,
    verdict: Audit,
) -> list[dict[str, Any]]:
    """Every column that varies gets its bands; the first 60 also get a figure."""
    codes, outcome = given
    all_codes, all_outcomes = (np.r_[codes, train[0]], outcome.joined(train[1])) if train else given
    some = codes[sample_positions(len(codes), 1000)]
    positions = by_influence(fitted, some[:100])
    drawn = response_curves(fitted, some[:50], positions[:_MOST_FIGURES], some, place)
    curves: dict[int, Curve] = dict(zip(positions, drawn, strict=False))
    features = []
    for position in positions:
        encoder = fitted.encoding.encoders[position]
        column = encoder.column
        cut = bands(column, codes[:, position], outcome.weight)
        labels, groups = [band.label for band in cut], [outcome[band.rows] for band in cut]
        curve = curves.get(position)
        features.append(
            {
                "name": column.name,
                "constraint": _constraint(encoder),
                "range": _range(column),
                "status": verdict.by_feature.get(column.name, verdict.status),
                "bands": list(zip(labels, groups, strict=True)),
                "contradiction": find_contradiction(
                    fitted, position, all_codes, all_outcomes, place
                ),
                "figure": curve and figures.feature(labels, groups, curve, unit),
            }
        )
    return features


def _constraint(encoder: ColumnEncoder) -> str:
    if isinstance(encoder, NumberEncoder) and encoder.turn is not None:
        return f"{encoder.shape} at {span(encoder.column, encoder.turn, encoder.turn)}"
    words = encoder.shape, _DIRECTIONS.get(encoder.direction), _CURVATURES.get(encoder.curvature)
    return " and ".join(filter(None, words))


def _range(column: Column) -> str:
    if not column.is_ordered:
        return f"{len(column.levels):,} levels"
    in_order = span(column, column.low, column.high)
    apart = [column.label(code) for code in column.special]
    if column.missing:
        apart.append("missing")
    return f"{in_order}; also {', '.join(apart)}" if apart else in_order
