"""scikit-learn estimators that take raw tables and keep their constraints."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import d2_pinball_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from monoreg.arguments import check_choice
from monoreg.errors import InputError
from monoreg.models.estimators.base import MonotoneEstimator
from monoreg.models.estimators.classes import (
    RECODING,
    classes_in_order,
    label_array,
    looks_recoded,
    sorting_order,
)
from monoreg.models.fitting.dispatch import ModelFactory
from monoreg.models.fitting.fitted import FittedModel
from monoreg.models.fitting.multi_output import Ordinal, Quantiles
from monoreg.models.fitting.objectives import REGRESSION, Logistic, Objective
from monoreg.training import Trainer


class MonotoneClassifier(ClassifierMixin, MonotoneEstimator):
    """A classifier whose probability of `positive_class` moves only the stated ways.

    With the default model this holds for every pair of rows that differ in one constrained
    column, inside the training range or beyond it. `monoreg.audit(estimator)` checks it.

    Args:
        increasing: Columns, by name or position, whose rise never lowers the probability.
        decreasing: Columns whose rise never raises it.
        ordered: For a text column, its levels from lowest probability to highest. If the column
            is also in `decreasing`, from highest to lowest.
        valley: Columns along which it falls and then rises. The turning point is learned.
        peak: Columns along which it rises and then falls.
        convex, concave: Only `MonotoneRegressor` can keep these. A classifier refuses them.
        special: For a column, codes that stand outside its order and get a score each.
        derived: Further columns that the model computes, as `{"burden": "loan / income"}`. The
            constraints are about the raw columns, and hold through these too.
        positive_class: The class that the constraints are about; by default `classes_[1]`.
        classes: Ordered classes, lowest first. Each P(class >= k) then obeys the constraints.
        model: Builds the network as `model(constraints, domain, data=rows)`. By default
            `SteeredEnsemble`, or with a penalty `AutoLatticeNetwork`.
        penalty: Builds a penalty as `penalty(constraints, domain)`, for an unconstrained `model`.
        penalty_weight: The penalty's weight, or "auto".
        trainer: The training settings; by default those that suit the model.
        validation_fraction: The share of rows held out to pick the checkpoint.
        random_state: The seed.

    Attributes:
        network_: The fitted model, which takes `encode(X)`.
        constraints_, domain_: The constraints and the box over the network's inputs.
        classes_: The classes in sorted order, which is that of the columns of `predict_proba`.
        ordered_classes_: The classes from lowest to highest. Of two, the positive one is last.
        positive_class_: The class that `response` gives the probability of, or the highest.
        validation_response_: The `response` for the rows of `fit(validation=...)`, from before
            any refit on them.

    >>> frame = pd.DataFrame({"debt": np.arange(40.0)})
    >>> model = MonotoneClassifier(increasing=["debt"], trainer=Trainer(epochs=30), random_state=0)
    >>> model.fit(frame, frame.debt > 20).predict(pd.DataFrame({"debt": [5, 500]})).tolist()
    [False, True]
    """

    positive_class: Hashable
    classes: Sequence[Hashable] | None

    def __init__(
        self,
        *,
        increasing: Sequence[Hashable] | None = None,
        decreasing: Sequence[Hashable] | None = None,
        ordered: Mapping[Any, Sequence[Hashable]] | None = None,
        valley: Sequence[Hashable] | None = None,
        peak: Sequence[Hashable] | None = None,
        convex: Sequence[Hashable] | None = None,
        concave: Sequence[Hashable] | None = None,
        special: Mapping[Any, Sequence[Hashable]] | None = None,
        derived: Mapping[str, str] | None = None,
        positive_class: Hashable = None,
        classes: Sequence[Hashable] | None = None,
        model: ModelFactory | None = None,
        penalty: Callable[..., nn.Module] | None = None,
        penalty_weight: float | str = "auto",
        trainer: Trainer | None = None,
        validation_fraction: float = 0.15,
        random_state: Any = None,
    ) -> None:
        _keep(self, locals())

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of `classes_[1]`; with more classes, the log of each one's probability."""
        check_is_fitted(self)
        if len(self.classes_) > 2:
            return np.log(self.predict_proba(X).clip(min=np.finfo(float).tiny))
        odds = self.fitted_.linear(self.fitted_.read(X))
        return odds if self.positive_class_ == self.classes_[1] else -odds

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities (rows, classes), in the order of `classes_`."""
        reaching = self.response(X)
        # The chance of reaching a class, less that of reaching the next.
        lowest_first = np.diff(-reaching.reshape(len(reaching), -1), prepend=-1, append=0)
        return lowest_first[:, sorting_order(self.ordered_classes_)]

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(1) if scores.ndim == 2 else (scores > 0).astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.classes is not None
        return tags

    def set_fitted(self, fitted: FittedModel) -> Self:
        """Become the estimator that `fit` or a model file gave."""
        assert fitted.classes is not None
        self.ordered_classes_ = label_array(fitted.classes)
        self.classes_ = self.ordered_classes_[sorting_order(self.ordered_classes_)]
        self.positive_class_ = fitted.classes[-1]
        return super().set_fitted(fitted)

    def _classes(self, target: pd.Series, dtype: object) -> list[Hashable]:
        return classes_in_order(target, dtype, self.classes, self.positive_class)

    def _objective(self, classes: list[Hashable] | None) -> tuple[type[Objective], dict[str, Any]]:
        is_ordinal = classes is not None and len(classes) > 2
        return Ordinal if is_ordinal else Logistic, {}

    def _response_as_users_get_it(self, X: Any) -> np.ndarray:
        lowest_first = self.predict_proba(X)[:, sorting_order(self.ordered_classes_).argsort()]
        reaching = lowest_first[:, :0:-1].cumsum(axis=1)[:, ::-1]
        return reaching[:, 0] if len(self.classes_) == 2 else reaching

    def _advice_on_contradiction(self, target: pd.Series) -> str:
        setting = "positive_class" if self.classes is None else "the order of the classes"
        advice = f"Check the constraint's direction, and {setting}."
        if self.positive_class is not None and looks_recoded(target):
            return f"{advice} {RECODING}."
        return advice


class MonotoneRegressor(RegressorMixin, MonotoneEstimator):
    """A regression whose prediction moves only the stated ways.

    It has the guarantee, the arguments and the attributes of `MonotoneClassifier`, with the
    prediction in place of the probability, and:

    Args:
        convex, concave: Columns along which the prediction's slope never falls, or never rises,
            within the training range. A column may have a direction too. A log link keeps only
            `convex`, and a list of quantiles neither.
        loss: "squared" predicts the mean, "absolute" the median, and "quantile" the given
            `quantile`. "poisson" (counts), "gamma" (positive amounts) and "tweedie" (amounts
            that may be 0) predict the mean through a log link, and their predictions for the
            training rows add up to the actual total.
        quantile: Between 0 and 1, or a rising list. A list gives predictions (rows, quantiles)
            that never cross. Each quantile is moved to cover its share of held-out rows.
        power: Of the Tweedie loss, between 1 and 2.
        exposure: Under a log link, the column that the prediction is proportional to. `y` is
            then each row's total.

    >>> frame = pd.DataFrame({"age": np.arange(18.0, 78), "years": 0.5})
    >>> model = MonotoneRegressor(
    ...     loss="poisson", exposure="years", valley=["age"], trainer=Trainer(epochs=3)
    ... ).fit(frame, np.tile([0, 1, 0], 20))
    >>> round(float(model.predict(frame.assign(years=1)).sum()))
    40
    """

    loss: str
    quantile: float | Sequence[float]
    power: float
    exposure: Hashable

    def __init__(
        self,
        *,
        increasing: Sequence[Hashable] | None = None,
        decreasing: Sequence[Hashable] | None = None,
        ordered: Mapping[Any, Sequence[Hashable]] | None = None,
        valley: Sequence[Hashable] | None = None,
        peak: Sequence[Hashable] | None = None,
        convex: Sequence[Hashable] | None = None,
        concave: Sequence[Hashable] | None = None,
        special: Mapping[Any, Sequence[Hashable]] | None = None,
        derived: Mapping[str, str] | None = None,
        loss: str = "squared",
        quantile: float | Sequence[float] = 0.5,
        power: float = 1.5,
        exposure: Hashable = None,
        model: ModelFactory | None = None,
        penalty: Callable[..., nn.Module] | None = None,
        penalty_weight: float | str = "auto",
        trainer: Trainer | None = None,
        validation_fraction: float = 0.15,
        random_state: Any = None,
    ) -> None:
        _keep(self, locals())

    def predict(self, X: Any) -> np.ndarray:
        """The prediction of each row, in the target's units."""
        return self.response(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², or for a list of quantiles the mean share of the pinball loss that is explained."""
        check_is_fitted(self)
        if not isinstance(self.loss_, Quantiles):
            return super().score(X, y, sample_weight)
        pairs = zip(self.predict(X).T, self.loss_.levels, strict=True)
        shares = [d2_pinball_score(y, p, sample_weight=sample_weight, alpha=q) for p, q in pairs]
        return float(np.mean(shares))

    def _objective(self, classes: list[Hashable] | None) -> tuple[type[Objective], dict[str, Any]]:
        objective_class = REGRESSION[check_choice("loss", self.loss, REGRESSION)]
        if self.exposure is not None and objective_class.link_name != "log":
            raise InputError(
                f"An exposure needs a log link, and loss is {self.loss!r}. Use 'poisson' for "
                "counts, and 'gamma' or 'tweedie' for amounts."
            )
        if np.ndim(self.quantile):
            if self.loss != "quantile":
                raise InputError(f"quantile is a list, but loss is {self.loss!r}. Use 'quantile'.")
            objective_class = Quantiles
        # These are no errors, since a grid may try several losses with the same settings.
        for name, default, loss in (("quantile", 0.5, "quantile"), ("power", 1.5, "tweedie")):
            if self.loss != loss and getattr(self, name) != default:
                warnings.warn(
                    f"{name} is {getattr(self, name)!r}, but loss is {self.loss!r}, which has no "
                    f"use for it. Set loss={loss!r}, or leave {name} out.",
                    stacklevel=5,
                )
        return objective_class, {"quantile": self.quantile, "power": self.power}

    def _response_as_users_get_it(self, X: Any) -> np.ndarray:
        return self.predict(X)


def _keep(estimator: MonotoneEstimator, arguments: dict[str, Any]) -> None:
    """Store each constructor argument untouched, as scikit-learn requires."""
    estimator.__dict__.update({name: value for name, value in arguments.items() if name != "self"})
