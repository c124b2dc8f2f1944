"""The experiment on a table: fit one estimator, score it, and measure and audit its slopes."""

import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from omegaconf import DictConfig
from torch import nn

from monoreg import audit, violation_rates
from monoreg.arguments import check_choice
from monoreg.checks.rates import Rate
from monoreg.checks.verdict import Audit
from monoreg.data.table import Table
from monoreg.errors import InputError
from monoreg.experiments.running.job import Job, Outcome, build, build_trainer
from monoreg.experiments.studies.table_scores import scores
from monoreg.models import MonotoneClassifier, MonotoneRegressor, write_report
from monoreg.models.explain.curves import Curve, response_curves
from monoreg.models.explain.outputs import choose_output, read_quietly, subject
from monoreg.models.explain.plots import plot_calibration, plot_importance
from monoreg.models.fitting.fitted import FittedModel, checked_target
from monoreg.models.fitting.inputs import target_values
from monoreg.models.fitting.objectives import REGRESSION

MOST_CURVES, _CURVE_ROWS = 12, 4
_SWEPT_ROWS = 1000


def run(job: Job) -> Outcome:
    """Train on the training rows, pick the checkpoint on validation, and score the test rows."""
    config, table = job.config, job.data
    if not isinstance(table, Table):
        raise InputError("This data is not a table. Choose the experiment that goes with it.")
    _check_target(table)
    estimator = _estimator(job)
    start = time.perf_counter()
    estimator.fit(
        *table.xy("train"),
        **table.fit_arguments(),
        log=job.log,
        checkpoint=job.folder / "checkpoint.pt",
    )
    seconds = time.perf_counter() - start
    fitted = estimator.fitted_
    fitted.reading = getattr(table, "reading", None)
    train, test = table.xy("train")[0], table.xy("test")[0]
    scored = {split: scores(estimator, table, split) for split in ("validation", "test")}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a split is bound to leave rare levels unseen
        rates = _rates(estimator, train=train, test=test)
    verdict = audit(estimator, data=train, budget=config.experiment.audit_seconds)
    metric = next(iter(scored["test"]))
    figures = {
        "metric": metric,
        **{split: scored[split][metric] for split in scored},
        **{f"rho_{where}": rate.value for where, rate in rates.items()},
        "status": verdict.status,
        "parameters": estimator.n_parameters_,
        "seconds": seconds,
        "audit_seconds": verdict.seconds,
        "best_step": estimator.best_step_,
    }
    details = {
        "scores": scored,
        "verdict": str(verdict),
        "subject": subject(fitted, choose_output(fitted)),
        "worst": [
            {"text": each.sentence(verdict.subject), "drop": each.drop}
            for each in verdict.counterexamples[:1]
        ],
        **_curves(fitted, train, test),
    }
    return Outcome(scored["validation"][metric], figures, estimator, {}, details, verdict)


def review(estimator: Any, table: Table) -> dict[str, Figure]:
    """The pictures of one model on the test rows. Its curves are in its validation report."""
    x, y = table.xy("test")
    return {
        "Calibration on the test rows": plot_calibration(estimator, x, y),
        "Feature importance on the test rows": plot_importance(estimator, x, y),
    }


def write_validation(
    estimator: Any, table: Table, config: DictConfig, name: str, path: Path, verdict: Audit | None
) -> None:
    """Write the report for a validator, on the test rows."""
    data, train = config.data, (*table.xy("train"), table.weights("train"))
    sizes = (f"{len(getattr(table, key)):,} {key}" for key in ("train", "validation", "test"))
    description = {"Run": name, "Rows": ", ".join(sizes)}
    if "path" in data:
        how = f"at random, with seed {data.get('seed', 0)}"
        how = f"by {data.time}, the latest to test" if data.get("time") else how
        together = f"; rows that share {table.group} stay together" if table.group else ""
        description |= {"File": Path(str(data.path)).name, "Split": how + together}
    if table.weight is not None:
        description["Weight"] = table.weight
    write_report(
        estimator,
        *table.xy("test"),
        path,
        table.weights("test"),
        train=train,
        description=description,
        verdict=verdict or audit(estimator, data=train[0], budget=config.experiment.audit_seconds),
    )


def _check_target(table: Table) -> None:
    """Name the first wrong target of any split now, and not a test row's after training."""
    target = pd.concat(table.xy(split)[1] for split in ("train", "validation", "test")).sort_index()
    if table.classes is not None:
        target_values(target, list(table.classes))
    elif table.loss is not None:
        checked_target(target, None, REGRESSION[check_choice("loss", table.loss, REGRESSION)])


def _estimator(job: Job) -> Any:
    config, table = job.config, job.data
    options = {"model": build(config.model), "trainer": build_trainer(config)}
    if config.penalty:
        options["penalty"] = build(config.penalty, without=("weight",))
        options["penalty_weight"] = config.penalty.get("weight", "auto")
    kind = MonotoneClassifier if table.task == "classification" else MonotoneRegressor
    return kind(**table.estimator_arguments(), **options, random_state=config.seed)


def _rates(estimator: Any, **frames: pd.DataFrame) -> dict[str, Rate]:
    """Trees need a whole sweep at each point, so they get a sample of each set."""
    fitted, constraints = estimator.fitted_, estimator.constraints_
    network, n = fitted.predictor, 10_000
    if fitted.objective.width > 1:
        constraints = dict.fromkeys(range(fitted.objective.width), constraints)
    if not _differentiable(network):
        network = partial(_outputs, fitted) if isinstance(network, nn.Module) else network
        frames = {k: x.sample(min(len(x), _SWEPT_ROWS), random_state=0) for k, x in frames.items()}
        n = _SWEPT_ROWS
    rows = {where: estimator.encode(x) for where, x in frames.items()}
    return violation_rates(network, constraints, estimator.domain_, n=n, **rows)


def _outputs(fitted: FittedModel, inputs: pd.DataFrame) -> torch.Tensor:
    return fitted.outputs_of(torch.tensor(inputs.to_numpy(np.float32)))


def _differentiable(network: Any) -> bool:
    members = getattr(network, "members", None)
    parts = members if isinstance(members, list) else []
    return isinstance(network, nn.Module) and all(map(_differentiable, parts))


def _curves(fitted: FittedModel, train: pd.DataFrame, test: pd.DataFrame) -> dict[str, Any]:
    """The responses of a few test rows along the constrained features that the report draws."""
    columns = fitted.encoding.columns
    constrained = [place for place, each in enumerate(columns) if each.direction or each.shape]
    rows, seen = (
        read_quietly(fitted, x.sample(min(count, len(x)), random_state=0))
        for x, count in ((test, _CURVE_ROWS), (train, 10 * _SWEPT_ROWS))
    )
    curves = response_curves(fitted, rows, constrained[:MOST_CURVES], seen)
    ordinary = [curve.without_special() for curve in curves]
    return {
        "curves": [_as_json(curve) for curve in ordinary if len(curve.grid)],
        "not_drawn": [columns[place].name for place in constrained[MOST_CURVES:]],
    }


def _as_json(curve: Curve) -> dict[str, Any]:
    column, grid = curve.column, curve.grid
    x = 1970 + grid / 365.2425 if column.kind == "date" else np.asarray(curve.values)
    found = {"feature": column.name, "direction": column.direction, "x": x.tolist()}
    return found | {"shape": column.shape, "y": curve.responses.tolist()}
