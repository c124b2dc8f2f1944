"""What the classifier and the regressor share: encoding, fitting and scoring raw rows."""

import inspect
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_random_state
from torch import Tensor, nn

from monoreg.arguments import check_choice, check_number
from monoreg.checks.tables.engine import audit_table
from monoreg.checks.verdict import Audit
from monoreg.data.stored import StoredRows
from monoreg.encoding.encoding import Encoding
from monoreg.errors import InputError
from monoreg.ir.model import TableModel
from monoreg.models.additive.tables import score_tables
from monoreg.models.assembled import Assembled
from monoreg.models.estimators import calibration, diagnostics
from monoreg.models.estimators.preparing import (
    FurtherRows,
    TrainingTable,
    encode_table,
    with_held_out_rows,
)
from monoreg.models.explain.contributions import contributions
from monoreg.models.explain.outputs import choose_output
from monoreg.models.fitting.dispatch import ModelFactory, learn, learner_of, unwrapped
from monoreg.models.fitting.fitted import FittedModel, checked_target
from monoreg.models.fitting.learner import FitContext, count_parameters
from monoreg.models.fitting.multi_output import Quantiles
from monoreg.models.fitting.objectives import Objective, Quantile
from monoreg.models.lattice.auto_dln import AutoLatticeNetwork
from monoreg.models.steered.ensemble import SteeredEnsemble
from monoreg.probing.devices import CPU, default_device, without_autocast
from monoreg.training import Trainer
from monoreg.training.threads import one_thread

_GIVEN_BY_FIT = ("constraints", "domain", "data", "targets", "context")
_COLUMN_ARGUMENTS = (
    *("increasing", "decreasing", "ordered", "valley", "peak", "convex", "concave"),
    *("special", "derived", "exposure"),
)


@contextmanager
def _fitting_environment() -> Iterator[None]:
    """Undoes the caller's torch modes. Rows stay on the CPU, and the trainer moves each batch."""
    with torch.inference_mode(False), without_autocast(), default_device(CPU), one_thread():
        yield


class MonotoneEstimator(BaseEstimator):
    """The base of `MonotoneClassifier` and `MonotoneRegressor`, which document the parameters."""

    increasing: Sequence[Hashable] | None
    decreasing: Sequence[Hashable] | None
    ordered: Mapping[Any, Sequence[Hashable]] | None
    valley: Sequence[Hashable] | None
    peak: Sequence[Hashable] | None
    convex: Sequence[Hashable] | None
    concave: Sequence[Hashable] | None
    special: Mapping[Any, Sequence[Hashable]] | None
    derived: Mapping[str, str] | None
    model: ModelFactory | None
    penalty: Callable[..., nn.Module] | None
    penalty_weight: float | str
    trainer: Trainer | None
    validation_fraction: float
    random_state: Any
    best_step_: int | None

    @_fitting_environment()
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        validation: tuple[Any, ...] | None = None,
        log: Callable[[dict[str, float]], None] | None = None,
        checkpoint: Path | None = None,
        more_rows: Sequence[StoredRows[tuple[Any, ...]]] = (),
    ) -> Self:
        """Fit on a raw table.

        Args:
            sample_weight: One weight a row. A row of weight 0 is left out.
            groups: One label a row. Rows that share one are held out together.
            validation: `(X, y)` or `(X, y, sample_weight)` that picks the checkpoint. By default
                rows of `X` are held out.
            log: Called with each round's figures.
            checkpoint: A file that training writes as it goes, and resumes from.
            more_rows: Training rows that are streamed, where `X` is a sample of a table too large
                for memory. `read_table` gives them, in `fit_arguments()`.
        """
        for name in ("fitted_", "validation_response_"):
            self.__dict__.pop(name, None)
        table, model = TrainingTable.of(X, y, sample_weight, groups), self._model()
        learner, _ = learner_of(model)
        classes = self._classes(table.target, getattr(y, "dtype", None))
        objective, values, exposure = self._fit_objective(table, classes)
        diagnostics.warn_of_wild_weights(table)
        encoding, reference, rows = encode_table(
            table,
            values / exposure,
            exposure,
            objective,
            level_codes=learner.level_codes,
            **{name: getattr(self, name, None) for name in _COLUMN_ARGUMENTS},
        )
        _refuse_lost_curvature(encoding, objective)
        context = FitContext(
            encoding.constraints,
            encoding.domain,
            objective,
            train=rows,
            validation=rows,
            seed=self._seed(),
            trainer=self.trainer,
            penalty=self.penalty,
            penalty_weight=self.penalty_weight,
            log=log,
            checkpoint=checkpoint,
            inputs=encoding.inputs,
            column_names=[encoder.name for encoder in encoding.all_encoders],
            groups=None if table.groups is None else torch.from_numpy(table.groups),
        )
        del rows  # A split copies them.
        encode = partial(
            FurtherRows.of,
            encoding=encoding,
            objective=objective,
            classes=classes,
            by_name=table.named,
        )
        if more_rows:
            mean = table.largest_weight * float(np.mean(table.weight * exposure))
            pieces = [
                each.map(lambda raw: encode(raw, mean_weight=mean).rows) for each in more_rows
            ]
            context = replace(context, more_rows=pieces)
        if validation is not None:
            given = encode(validation)
            if classes is None:
                diagnostics.find_wild_targets(given.target, given.values, given.exposure)
            context = replace(context, validation=given.rows, validation_given=True)
        elif not learner.cross_validates:
            context = with_held_out_rows(context, values, self.validation_fraction)

        result = learn(model, context)
        if isinstance(result.predictor, Assembled):
            # In float64 a row's score does not depend on its batch, and rounding stays near 1e-16.
            result.predictor.cpu().double()
        fitted = FittedModel(encoding, objective, result.predictor, table.named, reference, classes)
        if objective.quantiles:
            fitted.objective = calibration.shift_to_coverage(model, context, result)
        elif objective.link_name == "log" and more_rows:
            fitted.objective = calibration.rescale_to_streamed_total(fitted, context)
        elif objective.link_name == "log":
            fitted.objective = calibration.rescale_to_observed_total(fitted, table, values)
        advice = self._advice_on_contradiction(table.target)
        diagnostics.warn_of_contradictions(fitted, table, values, advice)

        self.set_fitted(fitted)
        self.best_step_ = result.best_step
        if validation is not None:
            rates = fitted.objective.link(result.validation_outputs(given.rows)).numpy()
            self.validation_response_ = (rates.T * given.exposure).T
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, also the settings of a given trainer and the keywords of a partial model."""
        params = super().get_params(deep)
        if deep:
            params |= {f"model__{name}": value for name, value in unwrapped(self.model)[1].items()}
        if deep and isinstance(self.trainer, Trainer):
            params |= {f"trainer__{name}": value for name, value in vars(self.trainer).items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Also takes `model__<argument>` and `trainer__<setting>`, as grid searches give them."""
        nested: dict[str, dict[str, Any]] = {"model": {}, "trainer": {}}
        for key in list(params):
            owner, _, name = key.partition("__")
            if name and owner in nested:
                nested[owner][name] = params.pop(key)
        super().set_params(**params)
        if nested["model"]:
            self._set_model_arguments(nested["model"])
        if nested["trainer"]:
            self._set_trainer_settings(nested["trainer"])
        return self

    def set_fitted(self, fitted: FittedModel) -> Self:
        """Become the estimator that `fit` or a model file gave."""
        self.fitted_, self.encoding_, self.loss_ = fitted, fitted.encoding, fitted.objective
        self.constraints_, self.domain_ = fitted.encoding.constraints, fitted.encoding.domain
        self.best_step_ = None  # A model file does not record it.
        self.n_features_in_ = len(fitted.encoding.schema)
        self.__dict__.pop("feature_names_in_", None)
        if fitted.named:
            self.feature_names_in_ = np.array(fitted.encoding.names, dtype=object)
        return self

    def response(self, X: Any) -> np.ndarray:
        """What the constraints are about: the value, or the positive class's probability.

        Several quantiles give a column each. Ordered classes give P(class >= k) for each class
        but the first.
        """
        check_is_fitted(self)
        return self.fitted_.response(self.fitted_.read(X))

    def explain(self, X: Any, output: Hashable = None) -> pd.DataFrame:
        """Each column's contribution to each row's prediction, and the "base" that they start from.

        A row sums to the prediction on the link's scale: the log odds of the positive class, the
        log, or the value. A constrained column's contribution is monotone in that column.

        Args:
            output: One of several quantiles, by default that nearest the median. For ordered
                classes, the k in P(class >= k), by default the highest.
        """
        check_is_fitted(self)
        return contributions(self.fitted_, X, output)

    def tables(self, output: Hashable = None) -> dict[str, pd.DataFrame]:
        """The whole of an `AdditiveModel`: "base", and a table for each column and each pair.

        A row's prediction is the base and one row of each table, put together. The last column of
        every table says how: each "value" and each "log_odds" is added, and each "factor" is
        multiplied. A band of numbers holds `from` and not `to`.

        Args:
            output: As in `explain`. For ordered classes, the tables give the log odds of reaching
                that class from the one below it.
        """
        check_is_fitted(self)
        with default_device(CPU):
            return score_tables(self.fitted_, choose_output(self.fitted_, output))

    def encode(self, X: Any) -> Tensor:
        """Raw rows as `network_` takes them."""
        check_is_fitted(self)
        return self.fitted_.inputs(self.fitted_.read(X))

    def audit(
        self,
        data: Any = None,
        *,
        budget: float = 10.0,
        seed: int = 0,
        tolerance: float | None = None,
    ) -> Audit:
        """What `monoreg.audit(estimator, ...)` returns: the verdict in the table's own terms."""
        check_is_fitted(self)
        check_number("budget", budget)
        return audit_table(self, data=data, budget=budget, seed=seed, tolerance=tolerance)

    def table_model(self) -> TableModel:
        """The fitted model as data, which is what the audit and the exports read."""
        check_is_fitted(self)
        return replace(self.fitted_.table_model(), predict=self._quiet_response_as_users_get_it)

    @property
    def columns_(self) -> dict[str, str]:
        """The columns that the model reads, each with "number" or "text" (dates are text)."""
        return {
            column.name: "text" if column.has_levels or column.kind == "date" else "number"
            for column in self.encoding_.schema
        }

    @property
    def n_parameters_(self) -> int:
        """The number of learned values."""
        return count_parameters(self.network_)

    @property
    def network_(self) -> Any:
        """The fitted predictor, which takes `encode(X)`."""
        return self.fitted_.predictor

    @network_.setter
    def network_(self, network: Any) -> None:
        self.fitted_.predictor = network

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fitted_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def _model(self) -> ModelFactory:
        default = SteeredEnsemble if self.penalty is None else AutoLatticeNetwork
        return default if self.model is None else self.model

    def _seed(self) -> int:
        state = check_random_state(self.random_state)
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(state.randint(2**31))

    def _set_model_arguments(self, arguments: dict[str, Any]) -> None:
        taken = inspect.signature(self._model()).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in taken.values()):
            choices = [name for name in taken if name not in _GIVEN_BY_FIT]
            for name in arguments:
                check_choice("argument of the model", name, choices)
        self.model = partial(self._model(), **arguments)

    def _set_trainer_settings(self, settings: dict[str, Any]) -> None:
        for name in settings:
            check_choice("setting of the trainer", name, [each.name for each in fields(Trainer)])
        start = self.trainer or getattr(unwrapped(self._model())[0], "trainer", Trainer())
        self.trainer = replace(start, **settings)

    def _fit_objective(
        self, table: TrainingTable, classes: list[Hashable] | None
    ) -> tuple[Objective, np.ndarray, np.ndarray]:
        """The objective that suits the targets, their checked values, and each row's exposure."""
        objective_class, settings = self._objective(classes)
        values = checked_target(table.target, classes, objective_class)
        exposure = table.exposures(getattr(self, "exposure", None))
        weight = table.weight * exposure
        if classes is None:
            is_wild = diagnostics.find_wild_targets(table.target, values, exposure)
            if issubclass(objective_class, Quantile | Quantiles):
                # A quantile ignores wild values, so they must not set the scale that it has either.
                weight = np.where(is_wild, 0.0, weight)
        return objective_class.fit(values / exposure, weight, **settings), values, exposure

    def _quiet_response_as_users_get_it(self, X: Any) -> np.ndarray:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The audit's rows are unlike those of training.
            return self._response_as_users_get_it(X)

    # What the classifier and the regressor each supply.

    def _classes(self, target: pd.Series, dtype: object) -> list[Hashable] | None:
        """The classes, in the order in which the constraints favour them."""
        return None

    def _objective(self, classes: list[Hashable] | None) -> tuple[type[Objective], dict[str, Any]]:
        """The class of the objective, and the settings for its `fit`."""
        raise NotImplementedError

    def _response_as_users_get_it(self, X: Any) -> np.ndarray:
        """`response`, from scikit-learn's methods, which a subclass may have changed."""
        raise NotImplementedError

    def _advice_on_contradiction(self, target: pd.Series) -> str:
        return "Check the constraint's direction."


def _refuse_lost_curvature(encoding: Encoding, objective: Objective) -> None:
    """A model bends its outputs, so the link must pass the curvature on to the prediction."""
    for encoder in encoding.encoders:
        shape = {1: "convex", -1: "concave"}.get(encoder.curvature)
        if shape is None or shape in objective.keeps:
            continue
        if objective.link_name == "log":
            cause = f"the log link of the {objective.name} loss bends it upwards"
            advice = "Use loss='squared', on the target or on its log"
        elif objective.link_name == "logit":
            cause = "a probability bends one way near 0 and the other way near 1"
            advice = "Give the column a direction alone, or fit a MonotoneRegressor"
        else:
            cause = "several quantiles are sorted so that they never cross, which loses that shape"
            advice = "Fit one quantile at a time"
        raise InputError(
            f"The prediction cannot be kept {shape} in column {encoder.name!r}: {cause}. {advice}."
        )
