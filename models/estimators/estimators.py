"""scikit-learn estimators that take raw tables and keep their constraints."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import d2_pinball_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from monoreg.arguments import check_choice
from monoreg.encoding.cells import as_labels, as_numbers, label_of
from monoreg.encoding.levels import positions
from monoreg.errors import InputError
from monoreg.models.estimators.base import MonotoneEstimator
from monoreg.models.fitting.inputs import target_values
from monoreg.models.fitting.multi_output import Ordinal, Quantiles
from monoreg.models.fitting.objectives import REGRESSION, Logistic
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
        special: For a column, codes that stand outside its order and get a score each.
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
        special: Mapping[Any, Sequence[Hashable]] | None = None,
        positive_class: Hashable = None,
        classes: Sequence[Hashable] | None = None,
        model: Callable[..., Any] | None = None,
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
        chance = self.response(X)
        if chance.ndim == 2:
            return np.diff(-chance, prepend=-1, append=0)
        return np.where(self.classes_ == self.positive_class_, chance[:, None], 1 - chance[:, None])

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(1) if scores.ndim == 2 else (scores > 0).astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.classes is not None
        return tags

    def _classes(self, target: pd.Series, dtype: Any) -> list[Any]:
        order = self.classes
        if order is None and getattr(dtype, "ordered", False) and target.nunique() > 2:
            order = dtype.categories[dtype.categories.isin(target.unique())].tolist()
        if order is None:
            self.classes_ = _two_classes(target)
            classes = _with_positive_last(self.classes_.tolist(), self.positive_class, target)
        else:
            ranked = _ordered_classes(order, target)
            classes = ranked.tolist()
            if self.positive_class is not None and (
                len(classes) > 2 or label_of(self.positive_class) != label_of(classes[-1])
            ):
                raise InputError(
                    "The order of the classes says what the constraints are about. "
                    "Leave positive_class out."
                )
            self.classes_ = ranked if len(classes) > 2 else _sorted(ranked)
        self.positive_class_ = classes[-1]
        return classes

    def _objective(self, classes: list[Any] | None) -> tuple[Any, dict[str, Any]]:
        return Ordinal if classes and len(classes) > 2 else Logistic, {}


class MonotoneRegressor(RegressorMixin, MonotoneEstimator):
    """A regression whose prediction moves only the stated ways.

    It has the guarantee, the arguments and the attributes of `MonotoneClassifier`, with the
    prediction in place of the probability, and:

    Args:
        loss: "squared" predicts the mean, "absolute" the median, and "quantile" the given
            `quantile`. "poisson" (counts), "gamma" (positive amounts) and "tweedie" (amounts
            that may be 0) predict the mean through a log link, and their predictions for the
            training rows add up to the actual total.
        quantile: Between 0 and 1, or a rising list. A list gives predictions (rows, quantiles)
            that never cross.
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
        special: Mapping[Any, Sequence[Hashable]] | None = None,
        loss: str = "squared",
        quantile: float | Sequence[float] = 0.5,
        power: float = 1.5,
        exposure: Hashable = None,
        model: Callable[..., Any] | None = None,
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

    def _objective(self, classes: list[Any] | None) -> tuple[Any, dict[str, Any]]:
        kind = REGRESSION[check_choice("loss", self.loss, REGRESSION)]
        if self.exposure is not None and kind.link_name != "log":
            raise InputError(
                f"An exposure needs a log link, and loss is {self.loss!r}. Use 'poisson' for "
                "counts, and 'gamma' or 'tweedie' for amounts."
            )
        if np.ndim(self.quantile):
            if self.loss != "quantile":
                raise InputError(f"quantile is a list, but loss is {self.loss!r}. Use 'quantile'.")
            kind = Quantiles
        return kind, {"quantile": self.quantile, "power": self.power}


def _keep(estimator: MonotoneEstimator, arguments: dict[str, Any]) -> None:
    """Store each constructor argument untouched, as scikit-learn requires."""
    estimator.__dict__.update({name: value for name, value in arguments.items() if name != "self"})


def _two_classes(target: pd.Series) -> np.ndarray:
    if pd.api.types.is_float_dtype(target) and (as_numbers(target) % 1).any():
        raise InputError(
            f"Unknown label type: the target {target.name!r} is continuous. Use MonotoneRegressor."
        )
    classes = target[~as_labels(target).duplicated().to_numpy()].to_numpy()
    if len(classes) == 1:
        raise InputError(
            f"The target {target.name!r} has one class only, {classes.tolist()[0]!r}. "
            "Add rows of the other class."
        )
    if len(classes) > 2:
        raise InputError(
            f"Only binary classification is supported. The target {target.name!r} has "
            f"{len(classes)} classes, such as {classes[:4].tolist()}. Their probabilities sum to "
            "1, so a column cannot raise them all. If the classes are ordered, list them from "
            "lowest to highest in `classes`. Otherwise fit one class against the rest."
        )
    return _sorted(classes)


def _with_positive_last(classes: list[Any], positive: Hashable, target: pd.Series) -> list[Any]:
    labels = list(map(label_of, classes))
    if positive is None:
        if isinstance(classes[1], str):
            warnings.warn(
                f"The constraints are taken to be about the probability of {labels[1]!r}. If "
                f"you mean {labels[0]!r}, they are all backwards. Set positive_class.",
                stacklevel=4,
            )
        return classes
    (place,) = positions(as_labels(pd.Series([positive])), labels)
    if np.isnan(place):
        raise InputError(
            f"positive_class is {positive!r}, but the target {target.name!r} "
            f"holds {labels[0]!r} and {labels[1]!r}. Give one of those."
        )
    return classes if place else classes[::-1]


def _ordered_classes(order: Any, target: pd.Series) -> np.ndarray:
    """The classes as the target spells them, in the given order."""
    listed = list(order) if np.ndim(order) == 1 else []
    if len(set(map(label_of, listed))) < max(2, len(listed)):
        raise InputError(f"classes is {order!r}. List two or more, each once, lowest first.")
    seen, first = np.unique(target_values(target, listed), return_index=True)
    if absent := [each for place, each in enumerate(listed) if place not in seen]:
        raise InputError(
            f"The target {target.name!r} has no row of the class {absent[0]!r}. Add some, or "
            "take it out of `classes`."
        )
    return target.to_numpy()[first]


def _sorted(classes: np.ndarray) -> np.ndarray:
    text = any(isinstance(each, str) for each in classes)
    return classes[np.argsort(classes.astype(str) if text else classes)]
