"""How much one busy core slows the command and an estimator. Needs Linux and two idle cores.

python scripts/benchmarks/bench_busy_core.py
"""

import os
import subprocess
import sys
import tempfile
import time

FIT = """
import numpy as np
from monoreg.models import MonotoneRegressor
x = np.random.default_rng(0).random((5000, 20))
MonotoneRegressor(increasing=[0], random_state=0).fit(x, x[:, 0] + np.sin(6 * x[:, 1])).predict(x)
"""
COMPARE = ["compare", "methods=[mixup,dln]", "seeds=1", "experiment.audit_seconds=1", "logger=none"]
JOBS = {"command": ["-m", "monoreg", *COMPARE], "estimator": ["-c", FIT]}


def seconds(arguments: list[str], cores: list[int]) -> float:
    command = ["taskset", "-c", ",".join(map(str, cores)), sys.executable, *arguments]
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    spin = ["taskset", "-c", str(cores[0]), sys.executable, "-c", "while True: pass"]
    for name, arguments in JOBS.items():
        idle = seconds(arguments, cores)
        with subprocess.Popen(spin) as other_program:
            try:
                busy = seconds(arguments, cores)
            finally:
                other_program.kill()
        print(
            f"{name}: {idle:.1f} s idle, {busy:.1f} s beside a busy core: {busy / idle:.2f} times"
        )


if __name__ == "__main__":
    main()
