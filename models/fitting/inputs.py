"""Checking and splitting what a user hands to an estimator."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array, column_or_1d

from monoreg.data.splitting import held_out
from monoreg.errors import InputError
from monoreg.schema.cells import as_labels, as_numbers, first_cell
from monoreg.schema.levels import label_of, positions

_FEWEST_TO_SPLIT = 20  # rows. Fewer leave under three to validate on.
_MOST_SORTED = 100  # rows, which is more than the tables of scikit-learn's checks have


def as_frame(x: Any) -> pd.DataFrame:
    """A DataFrame as it is; any other table with its columns named x0, x1 and so on."""
    if isinstance(x, pd.DataFrame):
        if x.empty:
            raise InputError(f"The table is empty: it has {len(x)} rows and {x.shape[1]} columns.")
        return x
    if hasattr(x, "to_pandas"):
        return as_frame(x.to_pandas())
    if hasattr(x, "collect"):
        raise InputError(f"The table is a {type(x).__name__}. Give its rows, from collect().")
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
    found = positions(as_labels(target), list(map(label_of, classes)))
    if np.isnan(found).any():
        raise InputError(
            f"The target {target.name!r} has {first_cell(target, np.isnan(found))}, which is not "
            f"one of the classes {classes}. Correct the cell, or list the class."
        )
    return found


def as_weights(sample_weight: Any, frame: pd.DataFrame) -> np.ndarray:
    """One finite weight a row, none negative and not all zero."""
    if sample_weight is None:
        return np.ones(len(frame))
    try:
        weight = np.asarray(sample_weight, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must hold one number for each row: {error}.") from None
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


def as_groups(groups: Any, frame: pd.DataFrame) -> np.ndarray | None:
    """A number from 0 up for each row's group."""
    if groups is None:
        return None
    if np.ndim(groups) != 1 or len(groups) != len(frame):
        raise InputError(
            f"groups has shape {np.shape(groups)}; the table has {len(frame)} rows. Give one "
            "label for each row, such as a column that is not in X."
        )
    numbers = pd.factorize(pd.Series(groups))[0]
    if (numbers < 0).any():
        raise InputError(
            f"groups is missing in row {frame.index[numbers.argmin()]}. Give every row a group."
        )
    return numbers


def rows_to_fit(
    frame: pd.DataFrame, target: pd.Series, weight: np.ndarray
) -> tuple[np.ndarray | slice, np.ndarray]:
    """The rows that have a weight, and their weights.

    A small table is sorted, and in a tiny one a whole-number weight becomes that many copies. So
    weights and repeated rows give the same fit there, as scikit-learn's checks ask.
    """
    rows = np.flatnonzero(weight)
    if len(rows) > _MOST_SORTED:
        return (slice(None), weight) if len(rows) == len(weight) else (rows, weight[rows])
    if len(rows) < _FEWEST_TO_SPLIT and weight.sum() <= _MOST_SORTED and not (weight % 1).any():
        rows, weight = rows.repeat(weight[rows].astype(int)), np.ones_like(weight)
    cells = [target, *(frame.iloc[:, j] for j in range(frame.shape[1]))]
    rows = rows[np.lexsort([_sort_key(each.iloc[rows]) for each in cells])]
    return rows, weight[rows]


def split(
    y: np.ndarray, share: float, seed: int, groups: np.ndarray | None = None
) -> np.ndarray | None:
    """A mask of validation rows that are like the others in their targets.

    None for a table that is too small to spare rows.
    """
    if not (isinstance(share, float) and 0 < share <= 0.5):
        raise InputError(f"validation_fraction is {share!r}. Give a number above 0, up to 0.5.")
    if len(y) < _FEWEST_TO_SPLIT:
        return None
    held = held_out(y, share, seed, groups=groups)
    return held if held.any() else None


def _sort_key(cells: pd.Series) -> np.ndarray:
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(np.float64, na_value=np.nan)
    return np.array(list(map(str, cells)))
