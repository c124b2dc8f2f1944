"""Checking and splitting what a user hands to an estimator."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array, column_or_1d

from monoreg.data.splitting import held_out
from monoreg.encoding.cells import as_labels, as_numbers, first_cell, label_of
from monoreg.errors import InputError

_FEWEST_TO_SPLIT = 20


def as_frame(x: Any) -> pd.DataFrame:
    """A DataFrame as it is; any other table with its columns named x0, x1 and so on."""
    if isinstance(x, pd.DataFrame):
        if x.empty:
            raise InputError(f"The table is empty: it has {len(x)} rows and {x.shape[1]} columns.")
        return x
    if hasattr(x, "to_pandas"):
        return as_frame(x.to_pandas())
    if isinstance(x, list | tuple):
        x = np.array(x, dtype=object)  # else one text cell would turn every number into text
    array = check_array(x, dtype=None, ensure_all_finite=False)
    return pd.DataFrame(array).infer_objects().add_prefix("x")


def as_target(y: Any, frame: pd.DataFrame) -> pd.Series:
    """One target a row, none missing, under the frame's row labels."""
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    values = y.to_numpy() if isinstance(y, pd.Series) else column_or_1d(y, warn=True)
    if len(values) != len(frame):
        raise InputError(f"The table has {len(frame)} rows, but the target has {len(values)}.")
    name = getattr(y, "name", None)
    target = pd.Series(
        values, index=frame.index, name="y" if name is None else name
    ).infer_objects()
    missing = (target if pd.api.types.is_numeric_dtype(target) else as_labels(target)).isna()
    if missing.any():
        raise InputError(
            f"The target {target.name!r} is missing (NaN) in row {frame.index[missing.argmax()]}, "
            f"and in {missing.sum()} in all. Fill it in or drop those rows."
        )
    return target


def target_values(target: pd.Series, classes: list[Any] | None) -> np.ndarray:
    """The target as float64: its value, or its position among the `classes`."""
    if classes is None:
        return as_numbers(target)
    positions = pd.Index(list(map(label_of, classes))).get_indexer(as_labels(target))
    if (positions < 0).any():
        raise InputError(
            f"The target {target.name!r} has {first_cell(target, positions < 0)}, which is not "
            f"one of the classes {classes}."
        )
    return positions.astype(np.float64)


def as_weights(sample_weight: Any, frame: pd.DataFrame) -> np.ndarray:
    """One finite weight a row, none negative and not all zero."""
    if sample_weight is None:
        return np.ones(len(frame))
    weight = np.asarray(sample_weight, dtype=np.float64)
    if weight.shape != (len(frame),):
        raise InputError(
            f"sample_weight has shape {weight.shape}; the table has {len(frame)} rows."
        )
    bad = ~np.isfinite(weight) | (weight < 0)
    if bad.any():
        cell = first_cell(pd.Series(weight, index=frame.index), bad)
        raise InputError(f"sample_weight has {cell}. Weights must be finite and not negative.")
    if not weight.any():
        raise InputError("Every sample weight is zero. Give some row a positive weight.")
    return weight


def merge_few(
    frame: pd.DataFrame, y: np.ndarray, weight: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Merge the equal rows of a tiny table, so that copies of a row cannot validate each other."""
    if len(frame) > 5 * _FEWEST_TO_SPLIT:
        return frame, y, weight
    keys = np.c_[pd.util.hash_pandas_object(frame, index=False), pd.util.hash_array(y)]
    _, first, group = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    if len(first) >= _FEWEST_TO_SPLIT:
        return frame, y, weight
    return frame.iloc[first], y[first], np.bincount(group.reshape(-1), weight)


def split(y: np.ndarray, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions of the training and validation rows, alike in their targets.

    A table too small to spare rows is used whole for both.
    """
    if not (isinstance(share, float) and 0 < share <= 0.5):
        raise InputError(f"validation_fraction is {share!r}. Give a number above 0, up to 0.5.")
    held = held_out(y, share, seed)
    if len(y) < _FEWEST_TO_SPLIT or not held.any():
        return np.arange(len(y)), np.arange(len(y))
    return np.flatnonzero(~held), np.flatnonzero(held)
