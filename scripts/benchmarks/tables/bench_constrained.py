"""The time of a training step of `method=constrained` over that of `method=mixup`, on real tables.

python scripts/benchmarks/tables/bench_constrained.py [--data compas adult] [--rounds 30]

Both train from their start, in alternating rounds of 10 steps. The times are CPU medians.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
from bench_tables import load_config

from monoreg import GradientPenalty, MixupSampler, Regularized
from monoreg.models import MLP, ConstrainedMLP
from monoreg.models.fitting.learner import FitContext, FitResult, Learner
from monoreg.training import Supervised

_TABLES = ["compas", "adult", "heart", "auto", "loan_amount", "blog"]


def stepper(model: torch.nn.Module, context: FitContext) -> Callable[[], float]:
    task = Supervised(model, context.objective.mean, context.validation)
    optimizer = task.optimizer(5e-3, 0.0)

    def steps() -> float:
        started = time.process_time()
        for rows in torch.randint(len(context.train.y), (10, 256)):
            optimizer.zero_grad()
            task(*(each[rows] for each in context.train))["loss"].backward()
            optimizer.step()
        return (time.process_time() - started) / 10

    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=_TABLES)
    parser.add_argument("--rounds", type=int, default=30)
    given = parser.parse_args()
    torch.set_num_threads(1)

    class Timed(Learner):
        @classmethod
        def learn(cls, context: FitContext, **_: object) -> FitResult:
            box, x = (context.constraints, context.domain), context.train.x
            mlp, penalty = MLP(*box, data=x), GradientPenalty(box[0], MixupSampler(box[1]))
            models = ConstrainedMLP(*box, data=x), Regularized(mlp, penalty, weight=1e4)
            both = [stepper(model, context) for model in models]
            hard, soft = np.median([[each() for each in both] for _ in range(given.rounds)], 0)
            print(f"{hard * 1e3:.2f} ms / {soft * 1e3:.2f} ms = {hard / soft:.2f}")
            return FitResult(mlp)

    for name in given.data:
        print(name, end=": ")
        problem = load_config(name)
        problem.estimator(Timed, 0).fit(problem.x[:10_000], problem.y[:10_000])


if __name__ == "__main__":
    main()
