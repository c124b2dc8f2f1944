"""30 million streamed rows, on one rank and on two, beside 3 million in memory.

python scripts/benchmarks/tables/bench_streaming.py FOLDER [--rows 30000000] [--runs memory 1 2]

The table is that of bench_scale.py, and takes 4 GB of disk. Every model is scored on the same
million fresh rows. The peak is that of the largest process. Linux only.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from bench_scale import table

from monoreg.models import MonotoneRegressor, load

_FILE_ROWS = 500_000
_FRESH_SEED = 10**6


def write_rows(folder: Path, rows: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(rows // _FILE_ROWS):
        if not (path := folder / f"part-{number:03}.parquet").exists():
            x, y = table(_FILE_ROWS, number)
            x.assign(y=y).to_parquet(path)


def error_on_fresh_rows(model: MonotoneRegressor) -> float:
    x, y = table(1_000_000, _FRESH_SEED)
    return float(np.mean((model.predict(x) - y) ** 2))


def streamed(folder: Path, ranks: int, seed: int) -> str:
    output = folder / f"ranks-{ranks}-seed-{seed}"
    launcher = [
        "-m",
        "torch.distributed.run",
        "--master-addr=127.0.0.1",
        f"--nproc-per-node={ranks}",
    ]
    words = ["train", "data=table", f"data.path={folder / 'rows'}", "data.target=y", "logger=none"]
    words += ["data.increasing=[x0]", "data.decreasing=[x1]", f"output_dir={output}", f"{seed=}"]
    started = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, *(launcher if ranks > 1 else []), "-m", "monoreg", *words]
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit("train failed")
    seconds, peak = time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9
    error = error_on_fresh_rows(load(output / "model.safetensors"))
    return f"{ranks} ranks: {seconds:.0f} s, {peak:.2f} GB, MSE {error:.4f}"


def in_memory(rows: int, seed: int) -> str:
    model = MonotoneRegressor(increasing=["x0"], decreasing=["x1"], random_state=seed)
    return f"{rows:,} rows in memory: MSE {error_on_fresh_rows(model.fit(*table(rows, 0))):.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=30_000_000)
    parser.add_argument("--runs", nargs="+", default=["1", "2", "memory"])
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    write_rows(given.folder / "rows", given.rows)
    for run in given.runs:
        if run == "memory":
            print(in_memory(given.rows // 10, given.seed), flush=True)
        else:
            print(streamed(given.folder, int(run), given.seed), flush=True)


if __name__ == "__main__":
    main()
