"""Repairs the four mixup-trained modules of third_party.py, and checks each after loading it.

    pip install rtdl_revisiting_models tabm
    python scripts/studies/repair_modules.py [--split validation] [--cache FOLDER]

The loss is squared error. A repair sees the training rows, and no labels.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from sweeps import largest_fall
from third_party import CASES, STEPS, Rows, mean_of_members, mixup_penalty, train
from torch import nn

from monoreg import Domain, Regularized, audit, repair

SWEPT_ROWS = 100


class Prediction(nn.Module):
    """A module with one prediction a row, also where it is an ensemble."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: object) -> torch.Tensor:
        return mean_of_members(self.module(*inputs))


@torch.no_grad()
def loss_of(model: nn.Module, rows: Rows) -> float:
    return (model.eval()(rows.x, *rows.args) - rows.y).square().mean().item()


def repair_one(name: str, split: str, cache: Path, method: str) -> None:
    build, draw, constraints = CASES[name]
    torch.manual_seed(0)
    rows, splits = draw(), {"test": draw(), "validation": draw()}
    domain, module, path = Domain.from_data(rows.x), build(1), cache / f"{name}.pt"
    if not path.exists():
        train(Regularized(module, mixup_penalty(name, domain), weight=10), rows, STEPS)
        torch.save(module.state_dict(), path)
    module.load_state_dict(torch.load(path))
    original = Prediction(module)

    started = time.process_time()
    result = repair(original, constraints, domain, data=rows.x, args=rows.args, method=method)
    seconds = time.process_time() - started
    torch.save(result.model, cache / "repaired.pt")
    loaded = torch.load(cache / "repaired.pt", weights_only=False)
    verdict = audit(loaded, constraints, domain, args=rows.args).status
    swept = splits[split].take(torch.arange(SWEPT_ROWS))
    fall = largest_fall(loaded, constraints, domain, domain.rows(swept.x), swept.args)
    before, after = loss_of(original, splits[split]), loss_of(loaded, splits[split])
    cells = f"{result.method} | {verdict} | {fall:.0e} | {result.change:.3f} | {before:.4f}"
    print(f"| {name} | {cells} | {after / before:.3f} | {seconds:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--method", default="auto")
    parser.add_argument("--cache", type=Path, help="keeps the trained originals")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(
        "| Module | Method | Loaded | Largest fall | Change | Loss | Repaired over it | Seconds |"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name in options.cases:
            repair_one(name, options.split, options.cache or Path(folder), options.method)


if __name__ == "__main__":
    main()
