"""A 20-run sweep as two parallel jobs, against one job on one core. Needs Linux and two idle cores.

python scripts/benchmarks/bench_parallel.py [overrides]
"""

import os
import subprocess
import sys
import tempfile
import time

import pandas as pd

SWEEP = [
    "compare",
    "data=compas",
    "methods=[random,mixup]",
    "seeds=10",
    "experiment.audit_seconds=0.5",
]


def timed(cores: int, *overrides: str) -> tuple[float, pd.DataFrame]:
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    with tempfile.TemporaryDirectory() as folder:
        command = ["taskset", "-c", allowed, sys.executable, "-m", "monoreg", *SWEEP, *overrides]
        start = time.perf_counter()
        subprocess.run([*command, *sys.argv[1:], f"output_dir={folder}"], check=True)
        return time.perf_counter() - start, pd.read_csv(f"{folder}/results.csv")


def main() -> None:
    serial, alone = timed(1)
    parallel, together = timed(2, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    print(
        f"one job {serial:.0f} s, two jobs {parallel:.0f} s: {serial / parallel:.2f} times as fast"
    )
    print(f"largest difference in a test score: {(alone.test - together.test).abs().max():g}")


if __name__ == "__main__":
    main()
