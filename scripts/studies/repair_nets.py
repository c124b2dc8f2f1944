"""Repairs the 30 mixup nets of docs/results/methods.md, and checks each after saving and loading.

    for table in compas adult heart auto loan_amount blog; do
        monoreg compare data=$table seeds=5 'methods=[mixup]' output_dir=nets/$table
    done
    python scripts/studies/repair_nets.py nets [--split validation]

The loss is squared error or log loss. A repair sees the training rows, and no labels.
"""

import argparse
import copy
import statistics
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import torch
from six_tables import NAMES, load_table
from sklearn.metrics import log_loss, mean_squared_error
from sweeps import largest_fall

from monoreg import audit, repair
from monoreg.data.table import Table
from monoreg.models import load, save

SWEPT_ROWS = 100


def loss_of(estimator: Any, table: Table, split: str) -> float:
    x, y = table.xy(split)
    if table.task == "classification":
        return log_loss(y, estimator.predict_proba(x), labels=estimator.classes_)
    return mean_squared_error(y, estimator.predict(x))


def repair_one(path: Path, table: Table, split: str) -> tuple[float, float]:
    """Prints a row, and gives the ratio of the losses and the CPU seconds of the repair."""
    original = load(path)
    constraints, domain = original.constraints_, original.domain_
    rows = original.encode(table.xy("train")[0]).float()
    started = time.process_time()
    result = repair(original.network_, constraints, domain, data=rows)
    seconds = time.process_time() - started
    assert type(result.model) is type(original.network_)

    repaired = copy.deepcopy(original)
    repaired.network_ = result.model
    with tempfile.TemporaryDirectory() as folder:
        save(repaired, Path(folder) / "model.safetensors")
        loaded = load(Path(folder) / "model.safetensors")
    verdict = audit(loaded.network_, constraints, domain).status
    starts = torch.cat([rows[:SWEPT_ROWS], domain.uniform(SWEPT_ROWS)])
    fall = largest_fall(loaded.network_, constraints, domain, starts)
    ratio = loss_of(loaded, table, split) / loss_of(original, table, split)
    cells = f"{result.method} | {verdict} | {fall:.0e} | {result.change:.3f} | {ratio:.3f}"
    print(f"| {path.parent.name[:-13]} | {cells} | {seconds:.1f} |", flush=True)
    return ratio, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", default=NAMES, choices=NAMES)
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")  # A split is bound to leave rare levels unseen.
    print("| Run | Method | Loaded | Largest fall | Change | Loss over the original's | Seconds |")
    results = []
    for name in options.tables:
        table = load_table(name)
        for path in sorted(options.folder.glob(f"{name}/runs/*-mixup-*/model.safetensors")):
            results.append(repair_one(path, table, options.split))
    ratios, seconds = zip(*results, strict=True)
    print(
        f"{len(ratios)} nets. Loss ratio: {statistics.geometric_mean(ratios):.3f} in geometric "
        f"mean, and {max(ratios):.3f} at worst. CPU seconds: {sum(seconds):.0f}."
    )


if __name__ == "__main__":
    main()
