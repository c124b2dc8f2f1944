"""Time a mixup training step against the textbook double backward, and watch its memory.

    python scripts/benchmarks/bench_penalty.py

Both sides draw the same number of mixup points, and a step includes the task loss and Adam. The
weights are held still (learning rate 0), so that both meet the same violators. Needs Linux.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

from monoreg import Constraints, Domain, GradientPenalty, MixupSampler, violation_rates

CONSTRAINED, BATCH, WEIGHT = 8, 256, 1e4
Penalty = Callable[[nn.Module, Tensor], Tensor]


def textbook(sampler: MixupSampler) -> Penalty:
    def penalty(model: nn.Module, x: Tensor) -> Tensor:
        points = sampler(x).requires_grad_()
        (slopes,) = torch.autograd.grad(model(points).sum(), points, create_graph=True)
        return (-slopes[:, :CONSTRAINED]).relu().square().sum(1).mean()

    return penalty


def stepper(model: nn.Module, penalty: Penalty, lr: float, features: int) -> Callable[[], None]:
    optimizer = torch.optim.Adam(model.parameters(), lr, fused=True)
    rows = torch.rand(8 * BATCH, features)
    targets = rows[:, :CONSTRAINED].square().mean(1, keepdim=True) + rows[:, -1:].mul(6).sin() / 4

    def step() -> None:
        index = torch.randint(len(rows), (BATCH,))
        x, y = rows[index], targets[index]
        optimizer.zero_grad()
        ((model(x) - y).square().mean() + WEIGHT * penalty(model, x)).backward()
        optimizer.step()

    return step


def milliseconds(steps: list[Callable[[], None]], repeats: int = 150) -> list[float]:
    """Median times, taken in turns so that a busy moment falls on all alike."""
    times: list[list[float]] = [[] for _ in steps]
    for _ in range(repeats):
        for step, taken in zip(steps, times, strict=True):
            start = time.perf_counter()
            step()
            taken.append(1e3 * (time.perf_counter() - start))
    return [statistics.median(taken) for taken in times]


def resident_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", type=int, nargs="+", default=[276, 256, 256])
    widths = parser.parse_args().widths
    torch.manual_seed(0)
    constraints, domain = Constraints(range(CONSTRAINED)), Domain([0] * widths[0], [1] * widths[0])
    blocks = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    model = nn.Sequential(*blocks, nn.Linear(widths[-1], 1))
    sampler = MixupSampler(domain)
    ours = GradientPenalty(constraints, sampler)

    train, memory = stepper(model, ours, 1e-3, widths[0]), []
    for _ in range(11):
        for _ in range(100):
            train()
        memory.append(resident_megabytes())
    print(f"Resident memory: {memory[0]:.0f} MB, and {memory[-1]:.0f} MB after 1,000 more steps.")

    print("| Case | Points that violate | Textbook ms | monoreg ms | Ratio |")
    for case in ("late in training", "output negated"):
        share = violation_rates(model, constraints, domain)["random"].value
        slow, fast = milliseconds(
            [stepper(model, p, 0, widths[0]) for p in (textbook(sampler), ours)]
        )
        print(f"| {case} | {share:.2%} | {slow:.2f} | {fast:.2f} | {slow / fast:.2f} |")
        model[-1].weight.data.neg_()


if __name__ == "__main__":
    main()
