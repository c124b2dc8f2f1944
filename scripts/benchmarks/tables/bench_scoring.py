"""The time to score one row of a DataFrame, beside LightGBM's scikit-learn class.

python scripts/benchmarks/tables/bench_scoring.py
"""

import timeit
from functools import partial

import lightgbm
import numpy as np
import pandas as pd

from monoreg.models import AutoLatticeNetwork, MonotoneRegressor

_ROWS, _CALLS, _REPEATS = 2000, 50, 20


def table(numbers: int, texts: int) -> tuple[pd.DataFrame, np.ndarray]:
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(_ROWS, numbers))).add_prefix("number ")
    y = frame.to_numpy()[:, :3].sum(1) + random.normal(size=_ROWS)
    for j in range(texts):
        levels = [f"level {k}" for k in range(4 + 10 * j)]
        frame[f"text {j}"] = pd.Categorical(random.choice(levels, _ROWS))
    return frame, y


def main() -> None:
    for numbers, texts in (8, 0), (20, 0), (8, 4):
        frame, y = table(numbers, texts)
        signs = [1, 1] + [0] * (frame.shape[1] - 2)
        models = {
            "LightGBM": lightgbm.LGBMRegressor(monotone_constraints=signs, n_jobs=1, verbose=-1),
            "default": MonotoneRegressor(increasing=[0, 1], random_state=0),
            "lattice": MonotoneRegressor(increasing=[0, 1], model=AutoLatticeNetwork),
        }
        calls = [partial(model.fit(frame, y).predict, frame.head(1)) for model in models.values()]
        times = [[timeit.timeit(call, number=_CALLS) for call in calls] for _ in range(_REPEATS)]
        best = np.min(times, axis=0) / _CALLS
        shown = (
            f"{name} {1e3 * seconds:.2f} ms ({seconds / best[0]:.2f})"
            for name, seconds in zip(models, best, strict=True)
        )
        print(f"{numbers} numbers, {texts} text columns: {', '.join(shown)}")


if __name__ == "__main__":
    main()
