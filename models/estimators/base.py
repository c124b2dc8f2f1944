"""What the classifier and the regressor share: encoding, fitting and scoring raw rows."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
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

from monoreg.arguments import check_choice
from monoreg.checks.verdict import Audit
from monoreg.models.assembled import Assembled
from monoreg.models.estimators.auditing import audit_estimator
from monoreg.models.explain.contributions import contributions
from monoreg.models.fitting.dispatch import learn, learner_of, unwrapped
from monoreg.models.fitting.fitted import FittedModel, checked_target
from monoreg.models.fitting.learner import FitContext
from monoreg.models.fitting.preparing import (
    Sample,
    balanced,
    prepare,
    validation_rows,
    with_held_out_rows,
)
from monoreg.models.lattice.auto_dln import AutoLatticeNetwork
from monoreg.models.steered.ensemble import SteeredEnsemble
from monoreg.training import Trainer

_GIVEN = ("constraints", "domain", "data", "targets", "context")  # to a model, by the fit
_COLUMN_ARGUMENTS = ("increasing", "decreasing", "ordered", "valley", "peak", "special", "exposure")


class MonotoneEstimator(BaseEstimator):
    """The base of `MonotoneClassifier` and `MonotoneRegressor`, which document the parameters."""

    increasing: Sequence[Hashable] | None
    decreasing: Sequence[Hashable] | None
    ordered: Mapping[Any, Sequence[Hashable]] | None
    valley: Sequence[Hashable] | None
    peak: Sequence[Hashable] | None
    special: Mapping[Any, Sequence[Hashable]] | None
    model: Callable[..., Any] | None
    penalty: Callable[..., nn.Module] | None
    penalty_weight: float | str
    trainer: Trainer | None
    validation_fraction: float
    random_state: Any

    @torch.inference_mode(False)  # Training needs gradients, whatever the caller's mode.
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
    ) -> Self:
        """Fit on a raw table.

        Args:
            sample_weight: One weight a row. A row of weight 0 is left out.
            groups: One label a row. Rows that share one are held out together.
            validation: `(X, y)` or `(X, y, sample_weight)` that picks the checkpoint. By default
                rows of `X` are held out.
            log: Called with each round's figures.
            checkpoint: A file that training writes as it goes, and resumes from.
        """
        for name in ("fitted_", "validation_response_"):
            self.__dict__.pop(name, None)
        sample, model, seed = Sample.of(X, y, sample_weight, groups), self._model(), self._seed()
        classes = self._classes(sample.target, getattr(y, "dtype", None))
        kind, settings = self._objective(classes)
        values = checked_target(sample.target, classes, kind)
        fitted, rows = prepare(
            sample,
            values,
            partial(kind.fit, **settings),
            level_codes=learner_of(model)[0].level_codes,
            **{name: getattr(self, name, None) for name in _COLUMN_ARGUMENTS},
        )
        fitted.named, fitted.classes = hasattr(X, "columns"), classes
        context = FitContext(
            fitted.encoding.constraints,
            fitted.encoding.domain,
            fitted.objective,
            train=rows,
            validation=rows,
            seed=seed,
            trainer=self.trainer,
            penalty=self.penalty,
            penalty_weight=self.penalty_weight,
            log=log,
            checkpoint=checkpoint,
            inputs=fitted.encoding.inputs,
            groups=None if sample.groups is None else torch.from_numpy(sample.groups),
        )
        del rows  # a split copies them
        if validation is None:
            context = with_held_out_rows(context, values, self.validation_fraction)
        else:
            held, exposure = validation_rows(fitted, validation)
            context = replace(context, validation=held, validation_given=True)
        with torch.autocast("cpu", enabled=False):
            result = learn(model, context)
        network = result.predictor
        # In float64 a row's score does not depend on its batch, and rounding stays near 1e-16.
        fitted.predictor = network.double() if isinstance(network, Assembled) else network
        fitted.objective = balanced(fitted, sample, values)
        if validation is not None:
            response = fitted.objective.link(result.validation_outputs(held)).numpy()
            self.validation_response_ = (response.T * exposure).T
        self.set_fitted(fitted)
        self.best_step_ = result.best_step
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
            taken = inspect.signature(self._model()).parameters
            if not any(each.kind is each.VAR_KEYWORD for each in taken.values()):
                for name in nested["model"]:
                    check_choice(
                        "argument of the model", name, [n for n in taken if n not in _GIVEN]
                    )
            self.model = partial(self._model(), **nested["model"])
        if nested["trainer"]:
            for name in nested["trainer"]:
                check_choice("setting of the trainer", name, [f.name for f in fields(Trainer)])
            start = self.trainer or getattr(unwrapped(self._model())[0], "trainer", Trainer())
            self.trainer = replace(start, **nested["trainer"])
        return self

    def set_fitted(self, fitted: FittedModel) -> Self:
        """Become the estimator that `fit` or a model file gave."""
        self.fitted_, self.encoding_, self.loss_ = fitted, fitted.encoding, fitted.objective
        self.constraints_, self.domain_ = fitted.encoding.constraints, fitted.encoding.domain
        self.best_step_: int | None = None  # A model file does not record it.
        self.n_features_in_ = len(fitted.encoding.columns)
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
        numbers = ("number", "exposure")
        return {name: "number" if kind in numbers else "text" for name, kind in kinds.items()}

    @property
    def n_parameters_(self) -> int:
        """The number of learned values."""
        return _count_parameters(self.network_)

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

    def _model(self) -> Any:
        default = SteeredEnsemble if self.penalty is None else AutoLatticeNetwork
        return default if self.model is None else self.model

    def _classes(self, target: pd.Series, dtype: Any) -> list[Any] | None:
        return None

    def _objective(self, classes: list[Any] | None) -> tuple[Any, dict[str, Any]]:
        """The class of the objective, and the settings for its `fit`."""
        raise NotImplementedError

    def _seed(self) -> int:
        state = check_random_state(self.random_state)
        given = isinstance(self.random_state, int | np.integer)
        return int(self.random_state if given else state.randint(2**31))


def _count_parameters(predictor: Any) -> int:
    if not isinstance(predictor, nn.Module):
        return predictor.leaves
    if isinstance(members := getattr(predictor, "members", None), list):
        return sum(map(_count_parameters, members))
    return sum(weight.numel() for weight in predictor.parameters())
