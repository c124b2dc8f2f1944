"""Draws the picture of each page in docs/concepts.

python scripts/docs/figures.py
"""

from pathlib import Path

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor, nn

from monoreg import (
    BatchSampler,
    Constrained,
    Constraints,
    Domain,
    MixupSampler,
    UniformSampler,
    audit,
)
from monoreg.layers import Calibrator, Lattice

FOLDER = Path(__file__).parents[2] / "docs" / "figures"
SQUARE = Domain([0, 0], [1, 1])
BLUE, RED, GREY = "#1f6fb2", "#c0392b", "#555555"


def panels(*titles: str) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(9, 3), layout="constrained")
    axes = list(figure.subplots(1, len(titles)))
    for each, title in zip(axes, titles, strict=True):
        each.set_title(title, fontsize=11)
    return figure, axes


def fit(model: nn.Module, x: Tensor, y: Tensor) -> None:
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(400):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
    model.eval().requires_grad_(False)


def penalty() -> Figure:
    batch = (0.25 + 0.06 * torch.randn(64, 2)).clamp(0, 1)
    samplers = [UniformSampler(SQUARE, n=400), BatchSampler(SQUARE), MixupSampler(SQUARE, n=400)]
    figure, axes = panels(*(type(sampler).__name__ for sampler in samplers))
    for each, sampler in zip(axes, samplers, strict=True):
        each.scatter(*batch.T, s=40, color="#cccccc", label="the batch")
        each.scatter(*sampler(batch).T, s=5, color=BLUE, label="penalised points")
        each.set(xlim=(0, 1), ylim=(0, 1), xlabel="feature 0", ylabel="feature 1")
    axes[1].legend(loc="upper right")
    return figure


def lattices() -> Figure:
    figure, (left, right) = panels("A calibrator of one feature", "A 3 x 3 lattice of two")
    keypoints = torch.tensor([0, 10, 20, 40, 70, 100.0])[:, None]
    calibrator, income = Calibrator([keypoints[:, 0].tolist()], directions=[1]), torch.rand(256, 1)
    fit(calibrator, 100 * income, 1 - torch.exp(-4 * income))
    left.plot(keypoints, calibrator(keypoints), "o-", color=BLUE)
    left.set(xlabel="income", ylabel="calibrated value")

    lattice, x = Lattice(2, directions=[1, 1], size=3), torch.rand(256, 2)
    fit(lattice, x, x.amin(1, keepdim=True).sqrt())
    side, ticks = torch.linspace(0, 1, 60), torch.linspace(0, 1, 3)
    right.contourf(side, side, lattice(torch.cartesian_prod(side, side)).reshape(60, 60).T, 12)
    vertices = torch.cartesian_prod(ticks, ticks)
    for vertex, value in zip(vertices.tolist(), lattice(vertices).flatten().tolist(), strict=True):
        right.text(*vertex, f"{value:.2f}", ha="center", va="center", backgroundcolor="white")
    right.set(xlabel="input 0", ylabel="input 1", xlim=(-0.1, 1.1), ylim=(-0.1, 1.1))
    return figure


def constrained() -> Figure:
    figure, axes = panels("An ordinary net", "The same layers as the backbone of Constrained")
    x = torch.rand(60, 2)
    y = torch.sigmoid(12 * (x[:, :1] - 0.2 - 0.6 * x[:, 1:])) + 0.15 * torch.randn(60, 1)

    def layers() -> nn.Sequential:
        return nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU())

    plain = nn.Sequential(layers(), nn.Linear(32, 1))
    hard = Constrained(layers(), Constraints(increasing=[0]), SQUARE, width=32, data=x)
    side = torch.linspace(0, 1, 200)
    for each, model in zip(axes, (plain, hard), strict=True):
        fit(model, x, y)
        for free in (0.1, 0.5, 0.9):
            rows = torch.stack([side, torch.full_like(side, free)], 1)
            each.plot(side, model(rows), label=f"free feature = {free}")
        each.set(xlabel="constrained feature", ylabel="output", ylim=(-0.5, 1.5))
    axes[1].legend(loc="lower right", fontsize=8)
    return figure


class NarrowDip(nn.Module):
    """Rises everywhere but on a stretch of a fiftieth of its range."""

    def forward(self, x: Tensor) -> Tensor:
        return x - 5 * (x - 0.6).clamp(0, 0.02)


def proofs() -> Figure:
    figure, (left, right) = panels("Ten sampled slopes are all positive", "The audit refutes it")
    model, side = NarrowDip(), torch.linspace(0, 1, 500)[:, None]
    sampled = torch.linspace(0.05, 0.95, 10)[:, None]
    found = audit(model, Constraints(increasing=[0]), Domain([0], [1])).counterexamples[0]
    pair = torch.as_tensor(found.rows)
    for each in (left, right):
        each.plot(side, model(side), color=GREY)
        each.set(xlabel="constrained feature", ylabel="output")
    left.scatter(sampled, model(sampled), color=BLUE, zorder=3)
    right.scatter(pair, model(pair), color=RED, zorder=3, label="a counterexample")
    right.legend(loc="upper left")
    return figure


def main() -> None:
    for draw in (penalty, lattices, constrained, proofs):
        torch.manual_seed(0)
        draw().savefig(FOLDER / f"{draw.__name__}.png", dpi=100)


if __name__ == "__main__":
    main()
