"""Counts how often `Constrained`, with random weights, breaks a constraint at random points.

    python scripts/studies/head_limits.py [--points 1000000]

The points are shared among the cases, and half of them lie outside the domain. All is in float64.
"""

import argparse
import math

import torch
from torch import Tensor, nn

from monoreg import Constrained, Constraints, Domain

BOX = Domain([0, -1, 0], [2, 1, 5])
CASES = {
    "call": Constraints([1], [0], convex=[0], slopes={0: (-1, 0)}, bounds=(0, None)),
    "hazard": Constraints([0], [1], bounds=(0, None), anchors={0: (0, 0)}),
    "survival": Constraints([1], [0], bounds=(0, 1), anchors={0: (0, 1)}),
    "slopes": Constraints([0], slopes={0: (0.5, 2), 1: (-1, 3)}),
    "anchor inside": Constraints([0], slopes={0: (0, 2)}, anchors={0: (1, 0.5)}),
}
OPTIONS = [{"tails": "linear"}, {"smooth": True, "tails": "linear"}, {}, {"smooth": True}]
DRAWS = 20  # of the weights, for each case
ROUNDING = 1e-12


def random_model(constraints: Constraints, draw: int) -> Constrained:
    backbone = nn.Sequential(nn.Linear(3, 8), nn.Tanh())
    options = OPTIONS[draw % len(OPTIONS)]
    model = Constrained(backbone, constraints, BOX, width=8, hidden=8, **options).double()
    for weight in model.parameters():
        weight.normal_(0, 0.3 * 10 ** (draw / DRAWS))
    return model


def outside(values: Tensor, limits: tuple[float | None, float | None], slack: Tensor) -> Tensor:
    low, high = (-math.inf if limits[0] is None else limits[0]), limits[1]
    return ~((values >= low - slack) & (values <= (math.inf if high is None else high) + slack))


def breaks(model: Constrained, constraints: Constraints, x: Tensor) -> int:
    y = model(x)[:, 0]
    broken = outside(y, constraints.bounds or (None, None), torch.zeros(()))
    for column, (at, value) in constraints.anchors.items():
        broken |= model(x.index_fill(1, torch.tensor(column), at))[:, 0] != value
    limits = [(column, (0, None)) for column in constraints.increasing]
    limits += [(column, (None, 0)) for column in constraints.decreasing]
    for column in model.columns:
        moved = x.clone()
        moved[:, column] += 10 ** (-4 * torch.rand(len(x)))
        run = (moved - x)[:, column]
        slope = (model(moved)[:, 0] - y) / run
        for each, limit in [*limits, *constraints.slopes.items()]:
            if each == column:
                broken |= outside(slope, limit, ROUNDING * (1 + y.abs()) / run)
    return int(broken.sum())


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1_000_000)
    rows = parser.parse_args().points // (len(CASES) * DRAWS)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    for name, constraints in CASES.items():
        broken, errors = 0, []
        for draw in range(DRAWS):
            model, x = random_model(constraints, draw), BOX.uniform(rows).double()
            # Near a bound, float64 outputs no longer tell the inputs apart.
            if model.options.linear_tails and name in ("hazard", "slopes", "anchor inside"):
                errors.append((model.inverse(model(x[:100]), x[:100], 0) - x[:100, :1]).abs().max())
            x[::2] += torch.randn_like(x[::2]) * BOX.span
            broken += breaks(model, constraints, x)
        of_inverse = f"; largest error of the inverse {max(errors):.1e}" if errors else ""
        print(f"{name}: {broken} of {rows * DRAWS:,} points break a constraint{of_inverse}")


if __name__ == "__main__":
    main()
