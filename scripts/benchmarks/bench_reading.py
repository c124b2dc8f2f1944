"""CPU time to read 200,000 rows of 20 columns, beside `pandas.read_csv` on the same file.

python scripts/benchmarks/bench_reading.py
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monoreg.data.io.own import read_table

_ROWS, _REPEATS = 200_000, 5


def seconds(read: Callable[[], Any]) -> float:
    start = time.process_time()
    read()
    return time.process_time() - start


def main() -> None:
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame(rng.normal(size=(_ROWS, 20)).round(4)).add_prefix("x")
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1500, _ROWS), "D")
    mixed = numbers.assign(
        **{f"x{i}": rng.integers(0, 100, _ROWS) for i in range(1, 6)},
        **{f"x{i}": rng.choice(["north", "south", "east", "west"], _ROWS) for i in range(6, 10)},
        x10=days.strftime("%d/%m/%Y"),
        x11=numbers.x11.mask(rng.random(_ROWS) < 0.2),
    )
    cases: dict[str, tuple[pd.DataFrame, dict[str, str]]] = {
        "numbers": (numbers, {}),
        "whole numbers": ((100 * numbers).astype(int), {}),
        "numbers, text, dates and gaps": (mixed, {}),
        "semicolons and decimal commas": (numbers, {"sep": ";", "decimal": ","}),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        for name, (frame, options) in cases.items():
            frame.to_csv(path, index=False, **options)
            readers = partial(read_table, str(path), "x0"), partial(pd.read_csv, path, **options)
            ours, theirs = np.min([list(map(seconds, readers)) for _ in range(_REPEATS)], axis=0)
            print(f"{name}: {ours:.2f} s, pandas {theirs:.2f} s, ratio {ours / theirs:.1f}")


if __name__ == "__main__":
    main()
