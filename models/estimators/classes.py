"""Finding a classifier's classes, and the order in which its constraints favour them."""

import warnings
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from monoreg.errors import InputError
from monoreg.models.fitting.inputs import target_values
from monoreg.schema.cells import as_labels, as_numbers
from monoreg.schema.levels import label_of, positions

RECODING = (
    "scikit-learn's cross_val_predict, VotingClassifier and StackingClassifier recode the labels "
    "as 0, 1 and so on, in sorted order. With those, number the classes of y from 0 yourself, "
    "lowest first or with 1 for the positive class"
)


def classes_in_order(
    target: pd.Series, dtype: object, listed: Sequence[Hashable] | None, positive: Hashable
) -> list[Hashable]:
    """The classes as the target spells them, lowest first. Of two, the positive one comes last.

    Args:
        dtype: That of `y` as it was given. An ordered `Categorical` gives the order.
        listed, positive: The estimator's `classes` and `positive_class`.
    """
    is_ranked = isinstance(dtype, pd.CategoricalDtype) and dtype.ordered and target.nunique() > 2
    if listed is None and isinstance(dtype, pd.CategoricalDtype) and is_ranked:
        listed = dtype.categories[dtype.categories.isin(target.unique())].tolist()
    if listed is None:
        return _with_positive_last(_two_classes(target), positive, target)
    classes = _listed_classes(listed, target)
    agrees = len(classes) == 2 and label_of(positive) == label_of(classes[-1])
    if positive is not None and not agrees:
        raise InputError(
            "The order of the classes says what the constraints are about. "
            "Leave positive_class out."
        )
    return classes


def label_array(labels: Sequence[Hashable]) -> np.ndarray:
    """Numbers and booleans as an array of their type, and any other labels as objects."""
    are_numbers = all(isinstance(each, Real | np.bool_) for each in labels)
    return np.array(labels, dtype=None if are_numbers else object)


def sorting_order(labels: np.ndarray) -> np.ndarray:
    """The positions that sort the labels as scikit-learn does."""
    has_text = any(isinstance(each, str) for each in labels)
    return np.argsort(labels.astype(str) if has_text else labels)


def looks_recoded(target: pd.Series) -> bool:
    """Whether the labels are 0, 1 and so on, as `LabelEncoder` gives them."""
    return target.dtype.kind == "i" and target.min() == 0 and target.max() == target.nunique() - 1


def _two_classes(target: pd.Series) -> list[Hashable]:
    if pd.api.types.is_float_dtype(target) and (as_numbers(target) % 1).any():
        raise InputError(
            f"Unknown label type: the target {target.name!r} is continuous. Use MonotoneRegressor."
        )
    classes = target[~as_labels(target).duplicated().to_numpy()].tolist()
    if len(classes) == 1:
        raise InputError(
            f"The target {target.name!r} has one class only, {classes[0]!r}. "
            "Add rows of the other class."
        )
    if len(classes) > 2:
        raise InputError(
            f"Only binary classification is supported. The target {target.name!r} has "
            f"{len(classes)} classes, such as {classes[:4]}. Their probabilities sum to "
            "1, so a column cannot raise them all. If the classes are ordered, list them from "
            "lowest to highest in `classes`. Otherwise fit one class against the rest."
            + _recoding_advice(target, "and list those numbers in `classes`")
        )
    return [classes[position] for position in sorting_order(label_array(classes))]


def _with_positive_last(
    classes: list[Hashable], positive: Hashable, target: pd.Series
) -> list[Hashable]:
    labels = list(map(label_of, classes))
    if positive is None:
        if isinstance(classes[1], str):
            warnings.warn(
                f"The constraints are taken to be about the probability of {labels[1]!r}. If "
                f"you mean {labels[0]!r}, they are all backwards. Set positive_class.",
                stacklevel=6,
            )
        return classes
    (position,) = positions(pd.Series([positive]), labels)
    if np.isnan(position):
        raise InputError(
            f"positive_class is {positive!r}, but the target {target.name!r} "
            f"holds {labels[0]!r} and {labels[1]!r}. Give one of those."
            + _recoding_advice(target, "and leave positive_class out")
        )
    return classes if position == 1 else classes[::-1]


def _listed_classes(given: Any, target: pd.Series) -> list[Hashable]:
    listed = list(given) if np.ndim(given) == 1 else []
    if len(set(map(label_of, listed))) < max(2, len(listed)):
        raise InputError(f"classes is {given!r}. List two or more, each once, lowest first.")
    try:
        ranks = target_values(target, listed)
    except InputError as error:
        advice = _recoding_advice(target, "and list those numbers in `classes`")
        raise InputError(f"{error}{advice}") from None
    seen, first_rows = np.unique(ranks, return_index=True)
    if absent := [each for rank, each in enumerate(listed) if rank not in seen]:
        raise InputError(
            f"The target {target.name!r} has no row of the class {absent[0]!r}. Add some, or "
            "take it out of `classes`."
        )
    return target.iloc[first_rows].tolist()


def _recoding_advice(target: pd.Series, next_step: str) -> str:
    return f" {RECODING}, {next_step}." if looks_recoded(target) else ""
