"""Small random tables, with the dtypes, marks and missing cells that proofs have gone wrong on."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

ROWS = 120
# Few distinct numbers give trees few thresholds, so that a sweep meets every cell between them.
DISTINCT_NUMBERS = 20
LEVELS = [["own", "rent", "other"], ["b", "a", "d", "c"], ["Zürich", "Bern", "Genève"]]
NUMBER_KINDS = ("real", "integer")
ALL_KINDS = ("real", "real", "integer", "boolean", "ordered", "category", "text")


def pick(random, options):
    """One of the options, as it is. NumPy's `choice` would turn them into an array."""
    options = list(options)
    return options[random.integers(len(options))]


def happens(random, chance):
    return bool(random.random() < chance)


@dataclass
class RandomTable:
    """Rows, a target that mostly follows `signs`, and what a sweep must know of each column.

    Attributes:
        signs: The direction in which each column that has an order moves the target.
        marks: For some columns, a number that was written in place of an unknown value.
        encoded: Columns of numbers that the model takes as labels, so that they hold no others.
        special: For some columns, codes that the model was told lie outside the order.
        orders: For some columns, the order of the levels that the model was told.
        is_ours: Whether the model is one of monoreg's, which stores a domain of its own.
    """

    rows: pd.DataFrame
    target: np.ndarray
    kinds: dict[str, str]
    signs: dict[str, int]
    marks: dict[str, float]
    encoded: set[str] = field(default_factory=set)
    special: dict[str, list[float]] = field(default_factory=dict)
    orders: dict[str, list] = field(default_factory=dict)
    is_ours: bool = False

    def names(self, *kinds):
        return [name for name, kind in self.kinds.items() if kind in kinds]

    def positive_target(self):
        return np.exp(self.target / 2)

    def classes(self, count=2):
        """The target cut into classes 0, 1, ... of equal size."""
        return np.digitize(self.target, np.quantile(self.target, np.arange(1, count) / count))


def random_table(random, kinds=ALL_KINDS, missing=True, precision=None):
    """A table of two to four columns. The first holds numbers."""
    precision = precision or pick(random, ["float64", "float64", "float32"])
    chosen = [pick(random, [kind for kind in kinds if kind in NUMBER_KINDS])]
    chosen += [pick(random, kinds) for _ in range(random.integers(1, 4))]
    kinds_by_name = {f"{kind}_{position}": kind for position, kind in enumerate(chosen)}
    columns, signs, marks = {}, {}, {}
    target = random.normal(0, pick(random, [0.01, 0.1, 0.5]), ROWS)
    for name, kind in kinds_by_name.items():
        cells = _cells(random, kind, precision)
        ranks = pd.factorize(cells, sort=True)[0]
        if kind in ("category", "text"):
            target += random.normal(0, 0.7, ranks.max() + 1)[ranks]
        else:
            signs[name] = pick(random, [1, -1])
            target += signs[name] * random.uniform(0.5, 2) * ranks / max(ranks.max(), 1)
        if kind == "real" and happens(random, 0.3):
            marks[name] = pick(random, [-999.0, 0.0, round(float(cells.median()), 1) + 0.1])
            cells = cells.mask(random.random(ROWS) < 0.08, cells.dtype.type(marks[name]))
        if missing and kind != "boolean" and happens(random, 0.3):
            holds_nan = cells.astype(precision) if kind == "integer" else cells
            cells = holds_nan.mask(random.random(ROWS) < 0.1)
        columns[name] = cells
    order = [str(name) for name in random.permutation(list(columns))]
    rows = pd.DataFrame(columns)[order]
    kinds_in_order = {name: kinds_by_name[name] for name in order}
    return RandomTable(rows, target - target.mean(), kinds_in_order, signs, marks)


def _cells(random, kind, precision):
    if kind == "real":
        return pd.Series(random.choice(_real_values(random), ROWS), dtype=precision)
    if kind == "integer":
        low, high = pick(random, [(0, 3), (1, 4), (1, 7), (-3, 4), (0, 120)])
        dtype = pick(random, ["int64", "int64", "int32", "int8"])
        return pd.Series(random.integers(low, high, ROWS), dtype=dtype)
    if kind == "boolean":
        return pd.Series(random.random(ROWS) < 0.4)
    if kind == "text":
        return pd.Series(random.choice(pick(random, LEVELS), ROWS), dtype=object)
    levels = pick(random, [*LEVELS, [1, 2, 3], [10, 20, 30, 40]])
    dtype = pd.CategoricalDtype(levels, ordered=kind == "ordered")
    return pd.Series(random.choice(levels, ROWS)).astype(dtype)


def _real_values(random):
    uniform = random.uniform(0, 1, DISTINCT_NUMBERS)
    return pick(
        random,
        [
            (200 * uniform).round(1),
            (6 * uniform - 3).round(2),
            np.exp(6 * uniform).round(2),
            np.r_[uniform, np.zeros(8)],  # A sparse matrix leaves the zeros out.
            np.r_[uniform - 0.5, np.zeros(8)],
            1e-6 * uniform,
            1e6 + (1e3 * uniform).round(1),  # Here float32 has few digits left.
        ],
    )
