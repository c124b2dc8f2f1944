"""Peak memory of `monoreg predict` on one million rows and on ten million.

python scripts/benchmarks/bench_predict.py
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from monoreg.models import MonotoneMLP, MonotoneRegressor, save

_BLOCK = 100_000


def peak_megabytes(*words: str) -> float:
    child = subprocess.Popen([sys.executable, "-m", "monoreg", *words])
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit("predict failed")
    return usage.ru_maxrss / 1024


def main() -> None:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((_BLOCK, 3)).round(4), columns=["debt", "income", "age"])
    frame["grade"] = rng.choice(list("ABC"), _BLOCK)
    small = partial(MonotoneMLP, hidden=[8])  # so that the figures are those of reading and writing
    model = MonotoneRegressor(increasing=["debt"], model=small, random_state=0)
    model.fit(frame[:500], frame.debt[:500])
    header, _, block = frame.to_csv(index=False).partition("\n")
    peaks = []
    with tempfile.TemporaryDirectory() as name:
        model_file, source, output = (
            Path(name, each) for each in ("m.safetensors", "in.csv", "out.csv")
        )
        save(model, model_file)
        for rows in (1_000_000, 10_000_000):
            with source.open("w") as file:
                file.writelines([f"{header}\n", *[block] * (rows // _BLOCK)])
            start = time.perf_counter()
            peaks.append(
                peak_megabytes("predict", f"{model_file=!s}", f"input={source}", f"{output=!s}")
            )
            print(f"{rows:,} rows: {peaks[-1]:.0f} MB, {time.perf_counter() - start:.0f} s")
    print(f"ratio of the peaks: {peaks[1] / peaks[0]:.2f}")


if __name__ == "__main__":
    main()
