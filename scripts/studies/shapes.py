"""Fit a target that lacks each shape, with and without the penalty, and count the violations.

    python scripts/studies/shapes.py

Each net is 3-32-32-1, trained by Adam on 256 rows. Rates are on 10,000 uniform points.
"""

import argparse
from collections.abc import Callable

import torch
from torch import Tensor, nn

from monoreg import Constraints, Domain, GradientPenalty, MixupSampler, Regularized, violation_rates

Target = Callable[[Tensor, Tensor], Tensor]

BOX = Domain([0, 0, 0], [1, 1, 1])
CASES: dict[str, tuple[Constraints, Target]] = {
    "convex": (Constraints(convex=[0]), lambda a, b: 4 * (a - 0.4) ** 3 + b),
    "concave": (Constraints(concave=[0]), lambda a, b: 2 * a**2 + b),
    "valley": (Constraints(valley=[0]), lambda a, b: (7 * a).sin() / 2 + b),
    "peak": (Constraints(peak=[0]), lambda a, b: 4 * (a - 0.5) ** 2 + b),
    "slopes": (Constraints(slopes={0: (0.5, 2)}), lambda a, b: 2 * a**2 + b),
    "dominates": (Constraints([0, 1], dominates=[(0, 1)]), lambda a, b: a**2 + b),
    "complements": (Constraints(complements=[(0, 1)]), lambda a, b: a + b - a * b),
    "where": (Constraints([0], where={1: (0.5, None)}), lambda a, b: (5 * a).sin() / 2 + b),
}


def fit(
    case: str, activation: str, weight: float | str, steps: int, seed: int
) -> tuple[float, float]:
    """The rate of violations, and the R² on fresh rows."""
    torch.manual_seed(seed)
    constraints, target = CASES[case]
    x, fresh = torch.rand(256, 3), torch.rand(2000, 3)
    y, fresh_y = (target(rows[:, :1], rows[:, 1:2]) for rows in (x, fresh))
    unit = getattr(nn, activation)
    net = nn.Sequential(nn.Linear(3, 32), unit(), nn.Linear(32, 32), unit(), nn.Linear(32, 1))
    model = Regularized(net, GradientPenalty(constraints, MixupSampler(BOX, n=256)), weight)
    optimizer = torch.optim.Adam(net.parameters(), 0.01, fused=True)
    for _ in range(steps):
        optimizer.zero_grad()
        (nn.functional.mse_loss(model(x), y) + model.regularization(x)).backward()
        optimizer.step()
    error = nn.functional.mse_loss(net(fresh), fresh_y).item()
    return violation_rates(net, constraints, BOX)["random"].value, 1 - error / fresh_y.var().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    parser.add_argument("--activations", nargs="+", default=["ReLU", "Tanh"])
    parser.add_argument("--weights", nargs="+", default=["0", "100", "auto"])
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    weights = [each if each == "auto" else float(each) for each in options.weights]
    print(
        "| Shape | Net |", " | ".join(f"Weight {each}: rate, R²" for each in options.weights), "|"
    )
    for case in options.cases:
        for activation in options.activations:
            runs = (fit(case, activation, w, options.steps, options.seed) for w in weights)
            cells = " | ".join(f"{rate:.2%}, {score:.2f}" for rate, score in runs)
            print(f"| `{case}` | {activation} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
