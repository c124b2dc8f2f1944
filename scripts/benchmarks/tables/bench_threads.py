"""How much a second thread shortens a fit of the default model. Needs two idle cores.

python scripts/benchmarks/tables/bench_threads.py [rows ...]
"""

import sys
import time

import numpy as np
import torch
from bench_scale import table

from monoreg.models import MonotoneRegressor


def fit(rows: int, threads: int) -> tuple[float, np.ndarray]:
    """The seconds on the clock, and some predictions."""
    torch.set_num_threads(threads)
    (x, y), started = table(rows, 0), time.perf_counter()
    model = MonotoneRegressor(increasing=["x0"], decreasing=["x1"], random_state=0).fit(x, y)
    return time.perf_counter() - started, model.predict(x[:100])


def main() -> None:
    fit(100, 1)  # loads the kernels
    for rows in map(int, sys.argv[1:] or [3000, 30_000]):
        (one, expected), (two, found) = fit(rows, 1), fit(rows, 2)
        print(
            f"{rows:,} rows: {one:.1f} s on one thread, {two:.1f} s on two, {one / two:.2f} times "
            f"as fast. The predictions differ by {np.abs(found - expected).max():.0e}"
        )


if __name__ == "__main__":
    main()
