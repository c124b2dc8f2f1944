"""The time of `explain` on Lending Club, and how closely the contributions sum to the log odds.

MONOREG_DATA=folder python scripts/benchmarks/tables/bench_explain.py
"""

import time

import numpy as np
import torch
from bench_tables import load_config
from scipy.special import logit

from monoreg.models import SteeredEnsemble


def main() -> None:
    torch.set_num_threads(1)
    problem = load_config("lending_club")
    model = problem.estimator(SteeredEnsemble, 0).fit(problem.x, problem.y)
    model.explain(problem.test[:1])
    for count in (1, 1000):
        rows = problem.test[:count]
        started = time.process_time()
        values = model.explain(rows)
        each = (time.process_time() - started) / count
        error = np.abs(values.sum(axis=1) - logit(model.response(rows))).max()
        print(f"{count} rows: {1e3 * each:.1f} ms a row; the sums are off by at most {error:.0e}")


if __name__ == "__main__":
    main()
