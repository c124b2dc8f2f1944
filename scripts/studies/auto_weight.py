"""`weight="auto"` against fixed weights, on six tables and with the target in three units.

    python scripts/studies/auto_weight.py [--tables auto blog] [--split validation]

A 64-64 ReLU net trains in a plain loop, with mixup, Adam and a cosine schedule. A numeric target
is standardised and then multiplied by each scale; nothing else is told of the scale. Each run keeps
its best checkpoint on validation rows among those that violate on under 0.5% of them. The best
fixed weight is also chosen on validation rows, among those that are under 0.5% after 300 steps.
"""

import argparse
import copy
import math
import statistics
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from six_tables import NAMES, load_table
from torch import Tensor, nn

from monoreg import Constraints, Domain, GradientPenalty, MixupSampler, Regularized, violation_rates
from monoreg.models import MLP, MonotoneClassifier, MonotoneRegressor
from monoreg.training import Trainer

EARLY_STEPS, ROUND, BATCH, MOST_VIOLATING = 300, 20, 256, 0.005
CHECKED_ROWS = 2000  # Of the validation rows, in each round.


class Problem(NamedTuple):
    splits: dict[str, tuple[Tensor, Tensor]]
    constraints: Constraints
    domain: Domain
    loss: Callable[[Tensor, Tensor], Tensor]
    is_numeric: bool


class Scores(NamedTuple):
    early_rate: float
    rate: float
    loss: float


def load_problem(name: str) -> Problem:
    table = load_table(name)
    is_numeric = table.task == "regression"
    kind = MonotoneRegressor if is_numeric else MonotoneClassifier
    untrained = {"model": partial(MLP, hidden=[1]), "trainer": Trainer(max_steps=1, progress=False)}
    encoder = kind(**table.estimator_arguments(), **untrained).fit(*table.xy("train"))
    seen, splits = table.xy("train")[1], {}
    for split in ("train", "validation", "test"):
        x, y = table.xy(split)
        y = (y - seen.mean()) / seen.std() if is_numeric else y == encoder.classes_[1]
        target = torch.tensor(y.to_numpy(float))[:, None]
        splits[split] = encoder.encode(x).float(), target.float()
    loss = nn.MSELoss() if is_numeric else nn.BCEWithLogitsLoss()
    return Problem(splits, encoder.constraints_, encoder.domain_, loss, is_numeric)


def violating_share(net: nn.Module, problem: Problem, x: Tensor) -> float:
    return violation_rates(net, problem.constraints, problem.domain, test=x, n=1)["test"].value


def train(
    problem: Problem, scale: float, weight: float | str, steps: int, seed: int
) -> dict[str, Scores]:
    """The scores on the validation and the test rows."""
    torch.manual_seed(seed)
    x, y = problem.splits["train"]
    net = MLP(problem.constraints, problem.domain, data=x)
    penalty = GradientPenalty(problem.constraints, MixupSampler(problem.domain))
    model = Regularized(net, penalty, weight)
    optimizer = torch.optim.Adam(net.parameters(), 5e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    def loss_of(net: nn.Module, split: str) -> float:
        rows, target = problem.splits[split]
        with torch.no_grad():
            return problem.loss(net(rows), scale * target).item() / scale**2

    early, best, lowest = net, net, math.inf
    checked = problem.splits["validation"][0][:CHECKED_ROWS]
    for step in range(1, steps + 1):
        rows = torch.randint(len(x), (BATCH,))
        optimizer.zero_grad()
        batch = x[rows]
        (problem.loss(model(batch), scale * y[rows]) + model.regularization(batch)).backward()
        optimizer.step()
        schedule.step()
        if step == EARLY_STEPS:
            early = copy.deepcopy(net)
        is_better = step % ROUND == 0 and (loss := loss_of(net, "validation")) < lowest
        if is_better and violating_share(net, problem, checked) < MOST_VIOLATING:
            best, lowest = copy.deepcopy(net), loss
    return {
        split: Scores(
            violating_share(early, problem, problem.splits[split][0]),
            violating_share(best, problem, problem.splits[split][0]),
            loss_of(best, split),
        )
        for split in ("validation", "test")
    }


def compare(name: str, problem: Problem, scale: float, options: argparse.Namespace) -> str:
    """One row of the table, with means over the seeds."""
    means = {}
    for weight in ["auto", *options.weights]:
        runs = [train(problem, scale, weight, options.steps, seed) for seed in options.seeds]
        means[weight] = {
            split: Scores(*map(statistics.mean, zip(*(run[split] for run in runs), strict=True)))
            for split in runs[0]
        }
    auto = means.pop("auto")[options.split]
    clean = [w for w in means if means[w]["validation"].early_rate < MOST_VIOLATING]
    cells = [name, f"{scale:g}", f"{auto.early_rate:.2%}", f"{auto.rate:.2%}", f"{auto.loss:.4f}"]
    if clean:
        best = min(clean, key=lambda weight: means[weight]["validation"].loss)
        cells += [f"{best:g}", f"{auto.loss / means[best][options.split].loss:.3f}"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=NAMES, choices=NAMES)
    parser.add_argument("--scales", type=float, nargs="+", default=[0.001, 1, 1000])
    parser.add_argument("--weights", type=float, nargs="+", default=[1, 100, 1e4])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    options = parser.parse_args()
    torch.set_num_threads(1)
    print("| Table | Scale | Violate at step 300 | At the end | Loss | Best fixed | Auto over it |")
    for name in options.tables:
        problem = load_problem(name)
        for scale in options.scales if problem.is_numeric else [1]:
            print(compare(name, problem, scale, options), flush=True)


if __name__ == "__main__":
    main()
