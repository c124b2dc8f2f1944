"""The supervised study on a table, where the model is one of our estimators."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from omegaconf import DictConfig
from torch import nn

from monoreg import audit, violation_rates
from monoreg.checks.rates import Rate
from monoreg.checks.verdict import Audit
from monoreg.data.io.own import FileTable
from monoreg.data.table import Table
from monoreg.errors import InputError
from monoreg.experiments.running.job import Job, build, build_trainer, plain
from monoreg.experiments.running.provenance import named_code
from monoreg.experiments.studies.backbones import WithBackbone
from monoreg.experiments.studies.table_scores import TableScorer
from monoreg.ir.parts import ModulePart
from monoreg.models import (
    Blend,
    MonotoneClassifier,
    MonotoneRegressor,
    SteeredEnsemble,
    write_report,
)
from monoreg.models.estimators.base import MonotoneEstimator
from monoreg.models.estimators.diagnostics import warn_of_leaks
from monoreg.models.explain.curves import Curve, response_curves
from monoreg.models.explain.outputs import choose_output, read_quietly, subject
from monoreg.models.explain.plots import plot_calibration, plot_importance
from monoreg.models.fitting.dispatch import check_streams, learner_of
from monoreg.models.fitting.fitted import FittedModel
from monoreg.repairing.result import Repair
from monoreg.spec.claims import AnyConstraints

MOST_CURVES, _CURVE_ROWS = 12, 4
_RANDOM_POINTS = 10_000  # as in Monteiro et al. (2022)
_SWEPT_POINTS = 1000  # Trees have no slope, so each point costs a sweep along each feature.
_GRID_ROWS = 10_000  # enough to place a curve's points at the column's quantiles
_REHEARSAL_ROWS = 200
_DAYS_A_YEAR = 365.2425


class TableFitter:
    """Fits an estimator to a `Table`."""

    def __init__(self, config: DictConfig, table: Table) -> None:
        self.config, self.table, self.scorer = config, table, TableScorer(table)

    def constant_scores(self, split: str) -> dict[str, float]:
        return self.scorer.of_constant(split)

    def check(self) -> None:
        estimator = self._estimator()
        learner = learner_of(estimator.model)[0]
        if not learner.takes_penalty and (estimator.penalty or self.config.get("repair")):
            raise InputError(
                f"{learner.__name__} is monotone as it is built, and takes no penalty or repair. "
                "Leave that out, or choose another model."
            )
        if learner in (SteeredEnsemble, Blend) and estimator.trainer.optimizer is not None:
            raise InputError(
                f"{learner.__name__} brings its own optimiser. Leave trainer.optimizer out."
            )
        if self.table.more_rows("train"):
            check_streams(learner)
        if self.config.get("backbone"):
            self._fit_briefly(self.table.train)  # The inputs' width depends on every row.

    def rehearse(self) -> None:
        parts = [self.config.model, self.config.penalty]
        named = [name for part in parts for name in named_code(plain(part))]
        # The user's own parts are not called more than they expect.
        if not self.config.get("backbone") and all(name.startswith("monoreg.") for name in named):
            train = self.table.train
            self._fit_briefly(train.sample(min(len(train), _REHEARSAL_ROWS), random_state=0))

    def fit(self, job: Job) -> "TrainedEstimator":
        table = self.table
        estimator = self._estimator().fit(
            *table.xy("train"),
            **table.fit_arguments(),
            log=job.log,
            checkpoint=job.folder / "checkpoint.pt",
        )
        fitted, best_step = estimator.fitted_, estimator.best_step_
        if isinstance(table, FileTable):  # The model keeps the file's units and order of dates.
            encoding = fitted.encoding.as_read_from(table.schema)
            estimator.set_fitted(replace(fitted, encoding=encoding))
        warn_of_leaks(estimator.fitted_, *table.xy("train"))
        return TrainedEstimator(self, estimator, best_step)

    def _model(self) -> Any:
        return (
            WithBackbone(self.config) if self.config.get("backbone") else build(self.config.model)
        )

    def _estimator(self) -> Any:
        config, table = self.config, self.table
        options = {"model": self._model(), "trainer": build_trainer(config)}
        if config.penalty:
            options["penalty"] = build(config.penalty, without=("weight",))
            options["penalty_weight"] = config.penalty.get("weight", "auto")
        kind = MonotoneClassifier if table.task == "classification" else MonotoneRegressor
        return kind(**table.estimator_arguments(), **options, random_state=config.seed)

    def _fit_briefly(self, rows: pd.DataFrame) -> None:
        estimator = self._estimator()
        estimator.trainer = replace(estimator.trainer, max_steps=1, progress=False)
        brief = replace(self.table, train=rows, validation=rows.head(_REHEARSAL_ROWS))
        with warnings.catch_warnings(action="ignore"):
            estimator.fit(*brief.xy("train"), **brief.fit_arguments() | {"more_rows": ()})


@dataclass
class TrainedEstimator:
    """An estimator that was fitted to a table."""

    fitter: TableFitter
    model: MonotoneEstimator
    best_step: int | None

    @property
    def n_parameters(self) -> int:
        return self.model.n_parameters_

    def repair(self, repair: Callable[..., Repair]) -> Repair:
        estimator = self.model
        data = estimator.encode(self._x("train"))
        result = repair(estimator.network_, self._constraints(), estimator.domain_, data=data)
        estimator.network_ = result.model
        estimator.validation_response_ = self._response("validation")
        return result

    def scores(self, split: str) -> dict[str, float]:
        # A model may go on to train on the validation rows. It keeps its response from before.
        is_held_out = split == "validation"
        response = self.model.validation_response_ if is_held_out else self._response(split)
        return self.fitter.scorer.of_response(self.model.fitted_, response, split)

    def rates(self) -> dict[str, Rate]:
        estimator, network, points = self.model, self.model.network_, _RANDOM_POINTS
        frames = {split: self._x(split) for split in ("train", "test")}
        if not all(isinstance(part, ModulePart) for part in estimator.table_model().parts()):
            if isinstance(network, nn.Module):  # its gradient would leave out trees and tables
                network = partial(_outputs, estimator.fitted_)
            frames = {split: _sample(x, _SWEPT_POINTS) for split, x in frames.items()}
            points = _SWEPT_POINTS
        with warnings.catch_warnings(action="ignore"):  # a split is bound to have unseen levels
            train, test = map(estimator.encode, frames.values())
            constraints, domain = self._constraints(), estimator.domain_
            return violation_rates(network, constraints, domain, train=train, test=test, n=points)

    def audit(self, budget: float) -> Audit:
        return audit(self.model, data=self._x("train"), budget=budget)

    def curves(self) -> dict[str, Any]:
        """The responses of a few test rows along the constrained columns that the report draws."""
        fitted = self.model.fitted_
        encoders = fitted.encoding.encoders
        constrained = [place for place, each in enumerate(encoders) if each.direction or each.shape]
        rows = read_quietly(fitted, _sample(self._x("test"), _CURVE_ROWS))
        seen = read_quietly(fitted, _sample(self._x("train"), _GRID_ROWS))
        curves = response_curves(fitted, rows, constrained[:MOST_CURVES], seen)
        ordinary = [curve.without_special() for curve in curves]
        return {
            "subject": subject(fitted, choose_output(fitted)),
            "curves": [_as_json(curve) for curve in ordinary if len(curve.grid)],
            "not_drawn": [encoders[place].name for place in constrained[MOST_CURVES:]],
        }

    def _x(self, split: str) -> pd.DataFrame:
        return self.fitter.table.xy(split)[0]

    def _response(self, split: str) -> np.ndarray:
        fitted = self.model.fitted_
        stored = self.fitter.table.more_rows(split, fitted.encoding.names)
        frames = chain([self._x(split)], (piece.whole() for piece in stored))
        return np.concatenate([fitted.response(read_quietly(fitted, x)) for x in frames])

    def _constraints(self) -> AnyConstraints:
        outputs, constraints = self.model.fitted_.objective.width, self.model.constraints_
        return constraints if outputs == 1 else dict.fromkeys(range(outputs), constraints)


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
    sizes = (f"{table.count(key):,} {key}" for key in ("train", "validation", "test"))
    description = {"Run": name, "Rows": ", ".join(sizes)}
    if table.more_rows("test"):
        sample = f"{len(table.train):,} training rows and {len(table.test):,} test rows"
        description["Sample"] = f"This page uses {sample}, drawn at random."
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


def _sample(rows: pd.DataFrame, most: int) -> pd.DataFrame:
    return rows.sample(min(most, len(rows)), random_state=0)


def _outputs(fitted: FittedModel, inputs: pd.DataFrame) -> torch.Tensor:
    return fitted.outputs_of(torch.tensor(inputs.to_numpy(np.float32)))


def _as_json(curve: Curve) -> dict[str, Any]:
    encoder = curve.encoder
    x = 1970 + curve.grid / _DAYS_A_YEAR if encoder.column.kind == "date" else curve.values
    return {
        "feature": encoder.name,
        "direction": encoder.direction,
        "shape": encoder.shape,
        "x": x.tolist(),
        "y": curve.responses.tolist(),
    }
