"""scikit-learn estimators that take raw tables and keep their constraints."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from monoreg.arguments import check_choice
from monoreg.encoding.cells import as_labels, as_numbers, label_of
from monoreg.errors import InputError
from monoreg.models.estimators.base import MonotoneEstimator
from monoreg.models.fitting.objectives import REGRESSION, Logistic, Objective
from monoreg.training import Trainer


class MonotoneClassifier(ClassifierMixin, MonotoneEstimator):
    """A two-class model whose probability of `positive_class` moves only the stated ways.

    With the default model this holds for every pair of rows that differ in one constrained
    column, inside the training range or beyond it. `monoreg.audit(estimator)` checks it.

    Args:
        increasing: Columns, by name or position, whose rise never lowers the probability.
        decreasing: Columns whose rise never raises it.
        ordered: For a text column, its levels from lowest probability to highest. If the column
            is also in `decreasing`, from highest to lowest.
        positive_class: The class that the constraints are about; by default `classes_[1]`.
        model: Builds the network as `model(constraints, domain, data=rows)`. By default a deep
            lattice network sized to the data.
        penalty: Builds a penalty as `penalty(constraints, domain)`, for an unconstrained `model`.
        penalty_weight: The penalty's weight, or "auto".
        trainer: The training settings; by default those that suit the model.
        validation_fraction: The share of rows held out to pick the checkpoint.
        random_state: The seed.

    Attributes:
        network_: The fitted model, which takes `encode(X)`.
        constraints_, domain_: The constraints and the box over the network's inputs.
        positive_class_: The class that `response` gives the probability of.
    """

    positive_class: Hashable

    def __init__(
        self,
        *,
        increasing: Sequence[Hashable] | None = None,
        decreasing: Sequence[Hashable] | None = None,
        ordered: Mapping[Any, Sequence[Hashable]] | None = None,
        positive_class: Hashable = None,
        model: Callable[..., Any] | None = None,
        penalty: Callable[..., nn.Module] | None = None,
        penalty_weight: float | str = "auto",
        trainer: Trainer | None = None,
        validation_fraction: float = 0.15,
        random_state: Any = None,
    ) -> None:
        _keep(self, locals())

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of `classes_[1]`, as scikit-learn expects."""
        check_is_fitted(self)
        odds = self.fitted_.linear(self.fitted_.read(X))
        return odds if self.positive_class_ == self.classes_[1] else -odds

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities (rows, 2), in the order of `classes_`."""
        chance = self.response(X)[:, None]
        return np.where(self.classes_ == self.positive_class_, chance, 1 - chance)

    def predict(self, X: Any) -> np.ndarray:
        """The likelier class of each row."""
        second = self.decision_function(X) > 0
        return self.classes_[second.astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _classes(self, target: pd.Series) -> list[Any]:
        self.classes_ = _two_classes(target)
        classes, labels = self.classes_.tolist(), [label_of(each) for each in self.classes_]
        if self.positive_class is None:
            if isinstance(classes[1], str):
                warnings.warn(
                    f"The constraints are taken to be about the probability of {labels[1]!r}. If "
                    f"you mean {labels[0]!r}, they are all backwards. Set positive_class.",
                    stacklevel=3,
                )
        elif label_of(self.positive_class) == labels[0]:
            classes.reverse()
        elif label_of(self.positive_class) != labels[1]:
            raise InputError(
                f"positive_class is {self.positive_class!r}, but the target {target.name!r} "
                f"holds {labels[0]!r} and {labels[1]!r}. Give one of those."
            )
        self.positive_class_ = classes[1]
        return classes

    def _objective(self, y: np.ndarray, weight: np.ndarray) -> Objective:
        return Logistic.fit(y, weight)


class MonotoneRegressor(RegressorMixin, MonotoneEstimator):
    """A regression whose prediction moves only the stated ways.

    It has the guarantee, the arguments and the attributes of `MonotoneClassifier`, with the
    prediction in place of the probability, and:

    Args:
        loss: "squared" predicts the mean, "absolute" the median, "quantile" the given
            `quantile`, and "poisson" the mean of a count, which is then always positive.
        quantile: Between 0 and 1.
    """

    loss: str
    quantile: float

    def __init__(
        self,
        *,
        increasing: Sequence[Hashable] | None = None,
        decreasing: Sequence[Hashable] | None = None,
        ordered: Mapping[Any, Sequence[Hashable]] | None = None,
        loss: str = "squared",
        quantile: float = 0.5,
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

    def _objective(self, y: np.ndarray, weight: np.ndarray) -> Objective:
        kind = REGRESSION[check_choice("loss", self.loss, REGRESSION)]
        return kind.fit(y, weight, quantile=self.quantile)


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
            "1, so a column cannot raise them all. Fit one class against the rest or, if the "
            "classes are ordered, one classifier for each threshold."
        )
    text = any(isinstance(each, str) for each in classes)
    return classes[np.argsort(classes.astype(str) if text else classes)]
