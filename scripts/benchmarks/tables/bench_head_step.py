"""The CPU time of a training step of `constrained` and of the default model, over another build's.

    python scripts/benchmarks/tables/bench_head_step.py OTHER_PYTHON [--rounds 10]

OTHER_PYTHON is the interpreter of an environment with another version of monoreg. The two take
turns at short fits on random tables, and the result is the median ratio of their times a step.
"""

import argparse
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np

# Rows, columns, constrained columns and the batch size that a table of that size gets.
TABLES = {"small": (4000, 13, 4, 128), "wide": (20_000, 90, 4, 512)}
# In its first 100 steps, a fit also watches each operation for random numbers.
STEPS_PER_ROUND = 110


def seconds_per_step(model: str, table: str) -> float:
    """Between the first two validations of a fit, so that its start is left out."""
    from monoreg.models import ConstrainedMLP, MonotoneRegressor, SteeredEnsemble
    from monoreg.training import Trainer

    rows, columns, constrained, batch_size = TABLES[table]
    x = np.random.default_rng(0).random((rows, columns))
    x[:, columns // 4 :] = x[:, columns // 4 :].round()
    steps = {"max_steps": 2 * STEPS_PER_ROUND, "validate_every": STEPS_PER_ROUND, "progress": False}
    kind, trainer = ConstrainedMLP, Trainer(**steps)
    if model == "default":
        kind, trainer = (
            SteeredEnsemble,
            replace(SteeredEnsemble.trainer, batch_size=batch_size, **steps),
        )
    times: list[float] = []
    estimator = MonotoneRegressor(increasing=list(range(constrained)), model=kind, trainer=trainer)
    y = x[:, :6].sum(1)
    estimator.fit(
        x, y, validation=(x[:50], y[:50]), log=lambda _: times.append(time.process_time())
    )
    return (times[1] - times[0]) / STEPS_PER_ROUND


def serve() -> None:
    import torch

    torch.set_num_threads(1)
    for line in sys.stdin:
        print(seconds_per_step(*line.split()), flush=True)


def ask(worker: subprocess.Popen, request: str) -> float:
    print(request, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other_python")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--models", nargs="+", default=["constrained", "default"])
    given = parser.parse_args()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen([python, __file__, "--serve"], **pipes)
        for python in (sys.executable, given.other_python)
    ]
    for request in (f"{model} {table}" for model in given.models for table in TABLES):
        times = np.array([[ask(each, request) for each in workers] for _ in range(given.rounds)])
        ours, other = np.median(times, axis=0) * 1e3
        ratio = np.median(times[:, 0] / times[:, 1])
        print(f"{request}: {ours:.2f} ms against {other:.2f} ms, ratio {ratio:.2f}", flush=True)
    for worker in workers:
        worker.communicate()


if __name__ == "__main__":
    serve() if "--serve" in sys.argv else main()
