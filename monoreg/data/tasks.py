"""Telling from a file's target column whether the task is a classification or a regression."""

import pandas as pd

from monoreg.data.io.cells import MISSING
from monoreg.data.keys import TargetKeys
from monoreg.errors import InputError
from monoreg.schema.cells import first_cell
from monoreg.schema.levels import label_of


def choose_task(target: pd.Series, keys: TargetKeys, has_exposure: bool) -> str:
    """The task that the keys name or the target shows. A target that does not fit it is refused."""
    refuse_missing(target, target.isna())
    classes = [label_of(value) for value in target.unique()[:3]]
    if len(classes) == 1:
        raise InputError(
            f"The target {target.name!r} has one class only, {classes[0]!r}. Add rows of another."
        )
    task, is_number = keys.task, pd.api.types.is_numeric_dtype(target)
    if task == "auto" and keys.classes:
        task = "classification"
    elif task == "auto" and (keys.loss or has_exposure):
        task = "regression"
    elif task == "auto" and is_number and len(classes) > 2:
        _refuse_stray_value(target)
        task = "regression"
    elif task == "auto":
        task = "classification"

    if task == "regression" and not is_number:
        cell = first_cell(target, target.notna())
        raise InputError(f"Regression needs numbers, but the target {target.name!r} has {cell}.")
    if task == "regression" and keys.positive_class is not None:
        raise InputError(
            f"data.positive_class is set, but the target {target.name!r} is a regression."
        )
    if task == "classification" and keys.classes is None:
        _check_two_classes(
            target, classes, needs_positive=not is_number and keys.positive_class is None
        )
    return task


def _check_two_classes(target: pd.Series, classes: list[str], needs_positive: bool) -> None:
    if len(classes) > 2:
        # Beside two other classes, "NA" is more likely a missing label than a third class.
        refuse_missing(target, target.isin(MISSING), " If it is a class, list all in data.classes.")
        raise InputError(
            f"The target {target.name!r} has {target.nunique():,} classes. If they have an order, "
            f"list them from lowest to highest: 'data.classes=[{','.join(classes)}]'."
        )
    if needs_positive:
        usual, rarer = target.value_counts().index
        raise InputError(
            f"The target {target.name!r} holds {usual!r} and {rarer!r}. Say whose "
            f"""probability the constraints are about: "data.positive_class='{rarer}'"."""
        )


def refuse_missing(target: pd.Series, is_missing: pd.Series, advice: str = "") -> None:
    """Refuse a target that is missing in some row."""
    if is_missing.any():
        row = is_missing.idxmax()
        raise InputError(
            f"The target {target.name!r} is missing in row {row}. Fill it in, or leave the row out "
            f"with 'data.skip_rows=[{row}]'.{advice}"
        )


def _refuse_stray_value(target: pd.Series) -> None:
    """One or two rows that are no data must not turn a 0/1 target into a regression."""
    is_stray = ~target.isin([0, 1])
    are_small_counts = target[is_stray].isin([2, 3, 4]).all()  # as claims per policy are
    if is_stray.sum() <= 2 and len(target) >= 20 and not are_small_counts:
        raise InputError(
            f"The target {target.name!r} is 0 or 1, but for {first_cell(target, is_stray)}. Delete "
            "that row if it is a total or a mistake. Otherwise set data.task=regression."
        )
