"""Time a mixup training step against the textbook double backward, and against no penalty.

    python scripts/benchmarks/bench_penalty.py

A step includes the task loss and Adam. Times are CPU times on one thread, taken in turns, so that
a busy moment falls on all alike. Against the textbook, both sides draw the same number of points,
and the weights are held still, so that both meet the same violators. Needs Linux.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

from monoreg import Constraints, Domain, GradientPenalty, MixupSampler, Regularized, violation_rates

CONSTRAINED, BATCH, WEIGHT = 8, 256, 1e4
RULES = Constraints(range(CONSTRAINED))
Step = Callable[[], None]


def textbook(model: nn.Module, sampler: MixupSampler) -> Callable[[Tensor], Tensor]:
    def penalty(x: Tensor) -> Tensor:
        points = sampler(x).requires_grad_()
        (slopes,) = torch.autograd.grad(model(points).sum(), points, create_graph=True)
        return WEIGHT * (-slopes[:, :CONSTRAINED]).relu().square().sum(1).mean()

    return penalty


def ours(model: nn.Module, sampler: MixupSampler, every: int = 1) -> Callable[[Tensor], Tensor]:
    return Regularized(model, GradientPenalty(RULES, sampler), WEIGHT, every=every).regularization


def no_penalty(x: Tensor) -> Tensor:
    return x.new_zeros(())


def target(x: Tensor) -> Tensor:
    """Falls over the first 0% to 55% of each constrained feature, so the penalty stays at work."""
    bowls = (x[:, :CONSTRAINED] - torch.linspace(0, 0.55, CONSTRAINED)).square()
    return bowls.sum(1, keepdim=True) / 2 + x[:, -1:].mul(6).sin() / 4


def stepper(model: nn.Module, penalty: Callable[[Tensor], Tensor], lr: float, rows: Tensor) -> Step:
    optimizer, targets = torch.optim.Adam(model.parameters(), lr, fused=True), target(rows)

    def step() -> None:
        index = torch.randint(len(rows), (BATCH,))
        x, y = rows[index], targets[index]
        optimizer.zero_grad()
        ((model(x) - y).square().mean() + penalty(x)).backward()
        optimizer.step()

    return step


def milliseconds(steps: list[Step], repeats: int) -> list[list[float]]:
    times: list[list[float]] = [[] for _ in steps]
    for _ in range(repeats):
        for step, taken in zip(steps, times, strict=True):
            start = time.process_time()
            step()
            taken.append(1e3 * (time.process_time() - start))
    return times


def resident_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def compare_every(start: nn.Module, sampler: MixupSampler, rows: Tensor, count: int) -> nn.Module:
    """Trains a copy of `start` with no penalty and with each `every`. Gives that of `every=1`."""
    models = {every: copy.deepcopy(start) for every in (None, 1, 4, 8, 16)}
    steps = [
        stepper(model, ours(model, sampler, every) if every else no_penalty, 1e-3, rows)
        for every, model in models.items()
    ]
    early, memory = milliseconds(steps, count // 10), resident_megabytes()
    late = milliseconds(steps, count - count // 10)
    print(f"Resident memory: {memory:.0f} MB early, and {resident_megabytes():.0f} MB at the end.")
    means = [statistics.mean(a + b) for a, b in zip(early, late, strict=True)]
    fresh = sampler.domain.uniform(4096)
    print("| every | Mean ms | Over no penalty | Points that violate | Test RMSE |")
    for (every, model), mean in zip(models.items(), means, strict=True):
        share = violation_rates(model, RULES, sampler.domain)["random"].value
        error = (model(fresh) - target(fresh)).square().mean().sqrt().item()
        print(f"| {every} | {mean:.2f} | {mean / means[0]:.2f} | {share:.2%} | {error:.3f} |")
    return models[1]


def compare_textbook(model: nn.Module, sampler: MixupSampler, rows: Tensor, repeats: int) -> None:
    """Tilts the net along its first feature until a given share of the points violate."""
    points = sampler(rows[:BATCH]).requires_grad_()
    slopes = torch.autograd.grad(model(points).sum(), points)[0][:, 0]
    print("| Points that violate | Textbook ms | monoreg ms | Ratio |")
    for share in (0, 0.1, 0.3, 0.5, 0.7, 1):
        tilted = Tilted(model, slopes.quantile(share).item() if share else 0)
        steps = [stepper(tilted, each(tilted, sampler), 0, rows) for each in (textbook, ours)]
        theirs, own = map(statistics.median, milliseconds(steps, repeats))
        seen = violation_rates(tilted, RULES, sampler.domain, train=points, n=1)["train"].value
        print(f"| {seen:.0%} | {theirs:.2f} | {own:.2f} | {own / theirs:.2f} |")


class Tilted(nn.Module):
    def __init__(self, model: nn.Module, slope: float) -> None:
        super().__init__()
        self.model, self.slope = model, slope

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x) - self.slope * x[:, :1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", type=int, nargs="+", default=[276, 256, 256])
    parser.add_argument("--activation", default="ReLU", help="a class in torch.nn")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=50)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    widths, unit = options.widths, getattr(nn, options.activation)
    blocks = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), unit())]
    model = nn.Sequential(*blocks, nn.Linear(widths[-1], 1))
    sampler = MixupSampler(Domain([0] * widths[0], [1] * widths[0]))
    rows = sampler.domain.uniform(32 * BATCH)
    trained = compare_every(model, sampler, rows, options.steps)
    compare_textbook(trained, sampler, rows, options.repeats)


if __name__ == "__main__":
    main()
