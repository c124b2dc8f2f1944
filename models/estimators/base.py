"""What the classifier and the regressor share: encoding, fitting and scoring raw rows."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_random_state
from torch import Tensor, nn

from monoreg.checks.verdict import Audit
from monoreg.encoding.encoding import Encoding
from monoreg.models.assembled import Assembled
from monoreg.models.estimators.auditing import audit_estimator
from monoreg.models.fitting.fitted import FittedModel
from monoreg.models.fitting.inputs import (
    as_frame,
    as_target,
    as_weights,
    merge_few,
    split,
    target_values,
)
from monoreg.models.fitting.learner import FitContext, Rows, learn
from monoreg.models.fitting.objectives import Objective
from monoreg.models.lattice.auto_dln import AutoLatticeNetwork
from monoreg.training import Trainer


class MonotoneEstimator(BaseEstimator):
    """The base of `MonotoneClassifier` and `MonotoneRegressor`, which document the parameters."""

    increasing: Sequence[Hashable] | None
    decreasing: Sequence[Hashable] | None
    ordered: Mapping[Any, Sequence[Hashable]] | None
    model: Callable[..., Any] | None
    penalty: Callable[..., nn.Module] | None
    penalty_weight: float | str
    trainer: Trainer | None
    validation_fraction: float
    random_state: Any

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        validation: tuple[Any, Any] | None = None,
        log: Callable[[dict[str, float]], None] | None = None,
        checkpoint: Path | None = None,
    ) -> Self:
        """Fit on a raw table.

        Args:
            sample_weight: One weight a row. A row of weight 0 is left out.
            validation: `(X, y)` that picks the checkpoint. By default rows of `X` are held out.
            log: Called with each round's figures.
            checkpoint: A file that training writes as it goes, and resumes from.
        """
        self.__dict__.pop("fitted_", None)
        frame = as_frame(X)
        target, weight = as_target(y, frame), as_weights(sample_weight, frame)
        frame, target, weight = frame[weight > 0], target[weight > 0], weight[weight > 0]
        classes = self._classes(target)
        frame, values, weight = merge_few(frame, target_values(target, classes), weight)
        encoding = Encoding.fit(
            frame,
            values,
            increasing=() if self.increasing is None else self.increasing,
            decreasing=() if self.decreasing is None else self.decreasing,
            ordered=self.ordered,
        )
        objective = self._objective(values, weight)
        fitted = FittedModel(encoding, objective, None, hasattr(X, "columns"), classes)
        rows = Rows(
            encoding.expand_training(encoding.read(frame), values),
            objective.scaled(values),
            torch.tensor(weight / weight.mean(), dtype=torch.float32),
        )
        seed = self._seed()
        if validation is None:
            parts = split(values, self.validation_fraction, seed)
            train, held = (Rows(*(column[part] for column in rows)) for part in parts)
        else:
            train, held = rows, _validation_rows(fitted, *validation)
        options = self.trainer, self.penalty, self.penalty_weight, log, checkpoint
        box = encoding.constraints, encoding.domain
        context = FitContext(*box, objective, train, held, seed, *options)
        network = learn(AutoLatticeNetwork if self.model is None else self.model, context)
        # In float64 a row's score does not depend on its batch, and rounding stays near 1e-16.
        fitted.predictor = network.double() if isinstance(network, Assembled) else network
        return self.set_fitted(fitted)

    def set_fitted(self, fitted: FittedModel) -> Self:
        """Become the estimator that `fit` or a model file gave."""
        self.fitted_, self.encoding_, self.loss_ = fitted, fitted.encoding, fitted.objective
        self.constraints_, self.domain_ = fitted.encoding.constraints, fitted.encoding.domain
        self.n_features_in_ = len(fitted.encoding.columns)
        self.__dict__.pop("feature_names_in_", None)
        if fitted.named:
            self.feature_names_in_ = np.array(fitted.encoding.names, dtype=object)
        return self

    def response(self, X: Any) -> np.ndarray:
        """What the constraints are about: the value, or the positive class's probability."""
        check_is_fitted(self)
        return self.fitted_.response(self.fitted_.read(X))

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
        return audit_estimator(self, data, budget, seed, tolerance)

    @property
    def columns_(self) -> dict[str, str]:
        """The columns that the model reads, each with "number" or "text" (dates are text)."""
        kinds = {column.name: column.kind for column in self.encoding_.columns}
        return {name: "number" if kind == "number" else "text" for name, kind in kinds.items()}

    @property
    def n_parameters_(self) -> int:
        """The number of learned values."""
        if not isinstance(self.network_, nn.Module):
            return self.network_.leaves
        return sum(weight.numel() for weight in self.network_.parameters())

    @property
    def best_step_(self) -> int | None:
        """The training step whose weights were kept. Trees and loaded models have none."""
        return getattr(self.network_, "best_step", None)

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

    def _classes(self, target: pd.Series) -> list[Any] | None:
        return None

    def _objective(self, y: np.ndarray, weight: np.ndarray) -> Objective:
        raise NotImplementedError

    def _seed(self) -> int:
        state = check_random_state(self.random_state)
        given = isinstance(self.random_state, int | np.integer)
        return int(self.random_state if given else state.randint(2**31))


def _validation_rows(fitted: FittedModel, x: Any, y: Any) -> Rows:
    values = fitted.read_target(as_target(y, as_frame(x)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a split is bound to leave rare levels unseen
        inputs = fitted.inputs(fitted.read(x))
    return Rows(inputs, fitted.objective.scaled(values), torch.ones(len(inputs)))
