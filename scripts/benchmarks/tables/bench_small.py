"""The default model where rows or events are few.

python scripts/benchmarks/tables/bench_small.py [freMTPL2freq.csv]

It is set beside `RidgeCV` on generated tables with a linear truth. Given the policies, it is also
fitted to 20,000 of them, and the others are sorted by their predicted frequency.
"""

import sys
import warnings
from itertools import product

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV

from monoreg.models import MonotoneRegressor

_TEST_ROWS, _POLICIES = 2000, 20_000


def loss_over_ridge(rows: int, columns: int, explained: float, seed: int) -> float:
    """The columns are normal, and the truth explains that share of the target's variance."""
    random = np.random.default_rng([rows, columns, seed])
    x, slopes = random.normal(size=(rows + _TEST_ROWS, columns)), random.normal(size=columns)
    slopes[:2] = np.abs(slopes[:2])
    noise = np.linalg.norm(slopes) * (1 / explained - 1) ** 0.5
    y = x @ slopes + noise * random.normal(size=len(x))
    ours, ridge = (
        np.mean((model.fit(x[:rows], y[:rows]).predict(x[rows:]) - y[rows:]) ** 2)
        for model in (MonotoneRegressor(increasing=[0, 1], random_state=seed), RidgeCV())
    )
    return ours / ridge


def actual_over_expected(policies: pd.DataFrame, seed: int) -> tuple[float, float]:
    """In the tenths of the test policies with the lowest and the highest predicted frequency."""
    x = policies.sample(frac=1, random_state=seed).drop(columns="IDpol")
    y = x.pop("ClaimNb")
    model = MonotoneRegressor(
        loss="poisson", exposure="Exposure", increasing=["BonusMalus", "Density"], random_state=seed
    )
    test, actual = x[_POLICIES:], y[_POLICIES:].to_numpy()
    expected = model.fit(x[:_POLICIES], y[:_POLICIES]).predict(test)
    lowest, *_, highest = np.array_split(np.argsort(expected / test.Exposure.to_numpy()), 10)
    return tuple(actual[rows].sum() / expected[rows].sum() for rows in (lowest, highest))


def main() -> None:
    warnings.filterwarnings("ignore", "Column|The data go")
    for explained in (0.3, 0.6, 0.9):
        cases = product((50, 80, 120), (5, 10), (0, 1))
        ratios = [loss_over_ridge(rows, columns, explained, seed) for rows, columns, seed in cases]
        mean = np.exp(np.log(ratios).mean())
        print(
            f"R² {explained}: {mean:.3f} of RidgeCV's loss, {max(ratios):.2f} at worst", flush=True
        )
    for path, seed in product(sys.argv[1:], range(5)):
        lowest, highest = actual_over_expected(pd.read_csv(path), seed)
        print(f"seed {seed}: actual over expected {lowest:.2f} and {highest:.2f}", flush=True)


if __name__ == "__main__":
    main()
