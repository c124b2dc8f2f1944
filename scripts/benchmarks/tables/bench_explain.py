"""The time of `explain` as tables grow wider, and on Lending Club if MONOREG_DATA is set.

python scripts/benchmarks/tables/bench_explain.py [--model default dln mlp lightgbm]
"""

import argparse
import os
import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from bench_tables import load_config
from scipy.special import logit

from monoreg.models import (
    MLP,
    AutoLatticeNetwork,
    BoostedTrees,
    MonotoneRegressor,
    SteeredEnsemble,
)

MODELS = {
    "default": SteeredEnsemble,
    "dln": AutoLatticeNetwork,
    "mlp": MLP,
    "lightgbm": partial(BoostedTrees, trials=1),
}
# Columns, and the rows that are explained. Widths that are compared have the same rows.
SIZES = [(20, 20), (200, 20), (50, 20), (500, 20), (500, 1), (5000, 1)]


def seconds_to_explain(model: Any, rows: Any) -> float:
    """The least CPU time of three calls."""
    times = []
    for _ in range(3):
        started = time.process_time()
        model.explain(rows)
        times.append(time.process_time() - started)
    return min(times)


def by_width(name: str) -> None:
    # The time does not depend on how well the model is trained.
    trainer = replace(SteeredEnsemble.trainer, max_steps=2, progress=False)
    seconds = []
    for columns, rows in SIZES:
        x = np.random.default_rng(0).random((300, columns))
        model = MonotoneRegressor(increasing=[0], model=MODELS[name], trainer=trainer)
        seconds.append(seconds_to_explain(model.fit(x, x[:, :10].sum(axis=1)), x[:rows]))
        line = f"{name}: {columns} columns, {rows} rows: {seconds[-1]:.3f} s"
        if len(seconds) % 2 == 0:
            line += f", or {seconds[-1] / seconds[-2]:.1f} times as long"
        print(line, flush=True)


def on_lending_club() -> None:
    problem = load_config("lending_club")
    model = problem.estimator(SteeredEnsemble, 0).fit(problem.x, problem.y)
    for count in (1, 1000):
        rows = problem.test[:count]
        each = seconds_to_explain(model, rows) / count
        error = np.abs(model.explain(rows).sum(axis=1) - logit(model.response(rows))).max()
        print(f"{count} rows: {1e3 * each:.1f} ms a row; the sums are off by at most {error:.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="*", choices=list(MODELS), default=["default"])
    torch.set_num_threads(1)
    for name in parser.parse_args().model:
        by_width(name)
    if "MONOREG_DATA" in os.environ:
        on_lending_club()


if __name__ == "__main__":
    main()
