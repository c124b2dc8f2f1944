"""The experiment on a table: fit one estimator, score it, and measure and audit its slopes."""

import time
import warnings
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn import metrics
from torch import nn

from monoreg import audit, violation_rates
from monoreg.checks.rates import Rate
from monoreg.data.table import Table
from monoreg.errors import InputError
from monoreg.experiments.running.job import Job, Outcome, build
from monoreg.models import MonotoneClassifier, MonotoneRegressor
from monoreg.models.explain.plots import plot_calibration, plot_curves, plot_importance

_CURVE_ROWS, _CURVE_POINTS = 4, 60
_SWEPT_ROWS = 1000


def run(job: Job) -> Outcome:
    """Train on the training rows, pick the checkpoint on validation, and score the test rows."""
    config, table = job.config, job.data
    if not isinstance(table, Table):
        raise InputError("This data is not a table. Choose the experiment that goes with it.")
    estimator = _estimator(job)
    start = time.perf_counter()
    estimator.fit(
        *table.xy("train"),
        validation=table.xy("validation"),
        log=job.log,
        checkpoint=job.folder / "checkpoint.pt",
    )
    seconds = time.perf_counter() - start
    train, test = table.xy("train")[0], table.xy("test")[0]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a split is bound to leave rare levels unseen
        scores = {split: _scores(estimator, table, split) for split in ("validation", "test")}
        rates = _rates(estimator, train=train, test=test)
        curves = _curves(estimator, table)
    verdict = audit(estimator, data=train, budget=config.experiment.audit_seconds)
    metric = next(iter(scores["test"]))
    figures = {
        "metric": metric,
        **{split: scores[split][metric] for split in scores},
        **{f"rho_{where}": rate.value for where, rate in rates.items()},
        "status": verdict.status,
        "parameters": estimator.n_parameters_,
        "seconds": seconds,
        "audit_seconds": verdict.seconds,
    }
    details = {
        "scores": scores,
        "verdict": str(verdict),
        "subject": verdict.subject,
        "worst": [
            {"text": each.sentence(verdict.subject), "drop": each.drop}
            for each in verdict.counterexamples[:1]
        ],
        "curves": curves,
    }
    return Outcome(scores["validation"][metric], figures, estimator, details=details)


def review(estimator: Any, table: Table) -> dict[str, Figure]:
    """The pictures of one model, on the test rows."""
    x, y = table.xy("test")
    return {
        "Calibration on the test rows": plot_calibration(estimator, x, y),
        "Feature importance on the test rows": plot_importance(estimator, x, y),
        "Each feature's learned curve": plot_curves(estimator, x),
    }


def _estimator(job: Job) -> Any:
    config, table = job.config, job.data
    options = {
        "increasing": list(table.increasing),
        "decreasing": list(table.decreasing),
        "ordered": dict(table.ordered),
        "model": build(config.model),
        "trainer": build(config.trainer),
        "random_state": config.seed,
    }
    if config.penalty:
        options["penalty"] = build(config.penalty, without=("weight",))
        options["penalty_weight"] = config.penalty.get("weight", "auto")
    if table.task == "classification":
        return MonotoneClassifier(positive_class=table.positive_class, **options)
    return MonotoneRegressor(**options)


def _scores(estimator: Any, table: Table, split: str) -> dict[str, float]:
    """Scores by name, the headline first."""
    x, y = table.xy(split)
    response = estimator.response(x)
    if table.task == "regression":
        return {
            "rmse": float(metrics.root_mean_squared_error(y, response)),
            "mean absolute error": float(metrics.mean_absolute_error(y, response)),
        }
    positive = (y == estimator.positive_class_).to_numpy(bool)
    scores = {
        "accuracy": float(np.mean((response > 0.5) == positive)),
        "log loss": float(metrics.log_loss(positive, response, labels=[False, True])),
    }
    if 0 < positive.mean() < 1:
        scores["AUC"] = float(metrics.roc_auc_score(positive, response))
    return scores


def _rates(estimator: Any, **frames: pd.DataFrame) -> dict[str, Rate]:
    """Trees need a whole sweep at each point, so they get a sample of each set."""
    network, n = estimator.network_, 10_000
    if not isinstance(network, nn.Module):
        frames = {k: x.sample(min(len(x), _SWEPT_ROWS), random_state=0) for k, x in frames.items()}
        n = _SWEPT_ROWS
    rows = {where: estimator.encode(x) for where, x in frames.items()}
    return violation_rates(network, estimator.constraints_, estimator.domain_, n=n, **rows)


def _curves(estimator: Any, table: Table) -> list[dict[str, Any]]:
    """For each constrained feature, the response of a few test rows as it alone moves."""
    test = table.xy("test")[0]
    rows = test.sample(min(_CURVE_ROWS, len(test)), random_state=0)
    curves = []
    for name, direction in table.constrained.items():
        grid = list(table.ordered[name]) if name in table.ordered else _grid(table.train[name])
        if not grid:
            continue
        moved = rows.iloc[np.repeat(np.arange(len(rows)), len(grid))].copy()
        moved[name] = grid * len(rows)
        responses = estimator.response(moved).reshape(len(rows), len(grid))
        curves.append({"feature": name, "direction": direction, "x": grid, "y": responses.tolist()})
    return curves


def _grid(column: pd.Series) -> list[float]:
    """Points across a number column's range, dense where its values are."""
    if not pd.api.types.is_numeric_dtype(column) or column.isna().all():
        return []
    values = column.dropna().to_numpy(float)
    shares = np.linspace(0, 1, _CURVE_POINTS // 2)
    even = values.min() + shares * np.ptp(values)
    return np.unique([*even, *np.quantile(values, shares)]).tolist()
