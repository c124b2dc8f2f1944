"""CPU time and peak memory of the default fit on 300,000 and on 3 million rows of 20 columns.

python scripts/benchmarks/tables/bench_scale.py [rows ...]

The peak is the whole process's, with the table and the libraries in it. Linux only.
"""

import resource
import sys
import time

import numpy as np
import pandas as pd

from monoreg.models import MonotoneRegressor

_TEST_ROWS = 50_000


def table(rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """16 numbers and 4 text columns. The noise has a variance of 1."""
    random = np.random.default_rng(seed)
    x = pd.DataFrame({f"x{j}": random.normal(size=rows) for j in range(16)})
    y = np.tanh(x.x0) * (2 + np.sin(x.x2)) - x.x1 + x.x3 * x.x4 + random.normal(size=rows)
    for count in (3, 10, 24, 1000):
        codes = random.integers(0, count, rows)
        x[f"text{count}"] = pd.Categorical.from_codes(codes, [f"l{k}" for k in range(count)])
        y += np.sin(codes) / 2
    return x, y.to_numpy()


def main() -> None:
    for rows in sorted(map(int, sys.argv[1:] or [300_000, 3_000_000])):
        model = MonotoneRegressor(increasing=["x0"], decreasing=["x1"], random_state=0)
        started = time.process_time()
        model.fit(*table(rows, 0))
        seconds, (x, y) = time.process_time() - started, table(_TEST_ROWS, 1)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        error = np.mean((model.predict(x) - y) ** 2)
        print(f"{rows:,} rows: {seconds:.0f} s, {peak:.2f} GB, test MSE {error:.3f}", flush=True)


if __name__ == "__main__":
    main()
