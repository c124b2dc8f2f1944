"""Other people's modules, with no adapter: penalised and audited, then proved as a backbone.

    pip install rtdl_revisiting_models tabm
    python scripts/studies/third_party.py

Each target goes against its constraints on part of the domain. Rates are on the test rows.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from rtdl_revisiting_models import FTTransformer, ResNet
from tabm import TabM
from torch import Tensor, nn

from monoreg import (
    Constrained,
    Constraints,
    Domain,
    GradientPenalty,
    MixupSampler,
    Regularized,
    audit,
    violation_rates,
)

ROWS, BATCH, WIDTH, LEVELS, STEPS = 2000, 128, 16, 5, 400


class Rows(NamedTuple):
    x: Any
    args: tuple[Tensor, ...]
    y: Tensor

    def take(self, index: Tensor) -> "Rows":
        x = {k: v[index] for k, v in self.x.items()} if isinstance(self.x, dict) else self.x[index]
        return Rows(x, tuple(each[index] for each in self.args), self.y[index])


class Recurrent(nn.Module):
    """A GRU over a history, with a price and the embedding of an item."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.gru, self.item = nn.GRU(3, 16, batch_first=True), nn.Embedding(LEVELS, 4)
        self.head = nn.Sequential(nn.Linear(21, 32), nn.SiLU(), nn.Linear(32, outputs))

    def forward(self, x: dict[str, Tensor]) -> Tensor:
        return self.head(
            torch.cat([self.gru(x["history"])[1][0], self.item(x["item"]), x["price"]], 1)
        )


def table(with_categories: bool) -> Rows:
    x, level = 2 * torch.rand(ROWS, 4) - 1, torch.randint(LEVELS, (ROWS, 1))
    y = (x[:, :1] + 0.5).square() - x[:, 1:2] + (3 * x[:, 2:3]).sin() / 2
    return Rows(x, (level,), y + level / LEVELS) if with_categories else Rows(x, (), y)


def sequences() -> Rows:
    price, history = 2 * torch.rand(ROWS, 1) - 1, torch.rand(ROWS, 6, 3)
    item = torch.randint(LEVELS, (ROWS,))
    y = history[:, :, 2:].sum(1) / 2 - (price + 0.5).square() + item[:, None] / LEVELS
    return Rows({"price": price, "history": history, "item": item}, (), y)


def transformer(outputs: int) -> nn.Module:
    sizes = {"n_blocks": 1, "d_block": 16, "attention_n_heads": 2, "ffn_d_hidden_multiplier": 2}
    dropout = {"attention_dropout": 0.1, "ffn_dropout": 0.0, "residual_dropout": 0.0}
    inputs = {"n_cont_features": 4, "cat_cardinalities": [LEVELS]}
    return FTTransformer(**inputs, d_out=outputs, **sizes, **dropout)


def resnet(outputs: int) -> nn.Module:
    sizes = {"n_blocks": 2, "d_block": 32, "d_hidden_multiplier": 2}
    return ResNet(d_in=4, d_out=outputs, **sizes, dropout1=0.1, dropout2=0.0)


def tabm(outputs: int) -> nn.Module:
    return TabM.make(n_num_features=4, cat_cardinalities=[LEVELS], d_out=outputs, k=4, d_block=32)


def mean_of_members(y: Tensor) -> Tensor:
    """TabM gives (rows, members, outputs), and its prediction is their mean."""
    return y.mean(1) if y.ndim == 3 else y


TABLE = Constraints(increasing=[0], decreasing=[1])
CASES: dict[str, tuple[Callable[[int], nn.Module], Callable[[], Rows], Constraints]] = {
    "FT-Transformer": (transformer, lambda: table(True), TABLE),
    "ResNet": (resnet, lambda: table(False), TABLE),
    "TabM": (tabm, lambda: table(True), TABLE),
    "GRU": (Recurrent, sequences, Constraints(increasing=[("history", 2)], decreasing=["price"])),
}


def train(model: nn.Module, rows: Rows, steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        x, args, y = rows.take(torch.randint(ROWS, (BATCH,)))
        loss = (model(x, *args).flatten(1) - y).square().mean()
        if isinstance(model, Regularized):
            loss = loss + model.regularization(x, *args)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()


def mixup_penalty(name: str, domain: Domain) -> GradientPenalty:
    transform = mean_of_members if name == "TabM" else None
    sampler = MixupSampler(domain, 256)
    return GradientPenalty(CASES[name][2], sampler, margin=0.05, transform=transform)


def compare(name: str, steps: int, budget: float) -> None:
    build, draw, constraints = CASES[name]
    torch.manual_seed(0)
    rows, test = draw(), draw()
    domain = Domain.from_data(rows.x)
    penalty = mixup_penalty(name, domain)
    models = {
        "none": build(1),
        "mixup": Regularized(build(1), penalty, weight=10),
        "Constrained": Constrained(build(WIDTH), constraints, domain, width=WIDTH, data=rows.x),
    }
    for method, model in models.items():
        started = time.process_time()
        train(model, rows, steps)
        seconds, options = (
            time.process_time() - started,
            {"args": test.args, "transform": penalty.transform},
        )
        error = (mean_of_members(model.eval()(test.x, *test.args)) - test.y).square().mean().sqrt()
        rate = violation_rates(model, constraints, domain, test=test.x, n=1, **options)["test"]
        verdict = audit(model, constraints, domain, data=test.x, budget=budget, **options)
        cells = f"{error:.3f} | {rate.value:.2%} | {verdict.status} | {seconds:.1f}"
        print(f"| {name} | {method} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--budget", type=float, default=3)
    options = parser.parse_args()
    print("| Module | Method | Test RMSE | Rows that violate | Audit | Seconds to train |")
    for name in options.cases:
        compare(name, options.steps, options.budget)


if __name__ == "__main__":
    main()
