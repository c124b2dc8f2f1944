"""Set `dln` beside `lightgbm` on the five benchmark tables, and say which gaps are noise.

    python scripts/benchmarks/table_accuracy.py [--data adult compas] [--seeds 5] [--output DIR]

It runs `monoreg compare`, which does only the runs that are missing, and scores the stored models
row by row. Overrides after the options go to `compare`, such as `hydra/launcher=joblib`.
"""

import argparse
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
from omegaconf import DictConfig, OmegaConf
from scipy import stats

from monoreg.data.table import Table
from monoreg.experiments.running.job import build
from monoreg.models import load

METHODS = ("dln", "lightgbm")


def row_scores(table: Table, folder: Path, runs: pd.Series) -> np.ndarray:
    """Each run's hit or squared error on each test row: (runs, rows)."""
    x, y = table.xy("test")
    models = (load(folder / "runs" / run / "model.safetensors") for run in runs)
    predicted = np.array([model.predict(x) for model in models])
    if table.task == "classification":
        return 100.0 * (predicted == y.to_numpy())
    return (predicted - y.to_numpy()) ** 2


def summary(name: str, folder: Path) -> str:
    """One row of the table in docs/results.md."""
    table = build(DictConfig(OmegaConf.load(str(files("monoreg.conf") / f"data/{name}.yaml"))))
    results = pd.read_csv(folder / "results.csv")
    runs = [results[results.method == method] for method in METHODS]
    ours, theirs = (row_scores(table, folder, each.run) for each in runs)
    accuracy = table.task == "classification"
    seeds = [rows.mean(1) if accuracy else np.sqrt(rows.mean(1)) for rows in (ours, theirs)]
    # To first order, an RMSE moves by the change of the mean squared error over twice itself.
    slope = 1.0 if accuracy else -1 / (2 * seeds[1].mean())
    gain = (seeds[0].mean() - seeds[1].mean()) * np.sign(slope)
    own, paired = (
        abs(slope) * stats.sem(rows) for rows in (theirs.mean(0), ours.mean(0) - theirs.mean(0))
    )
    verdict = "noise" if abs(gain) <= 1.96 * paired else "ahead" if gain > 0 else "behind"
    digits = 2 if seeds[1].mean() > 1 else 4
    cells = [
        f"{name}, {'accuracy %' if accuracy else 'RMSE'}",
        *(
            f"{s.mean():.{digits}f} ± {stats.t.ppf(0.975, len(s) - 1) * stats.sem(s):.{digits}f}"
            for s in seeds
        ),
        f"{own:.{digits}f}",
        f"{gain:+.{digits}f} ± {1.96 * paired:.{digits}f}",
        verdict,
        " / ".join(f"{each.seconds.mean():.1f}" for each in runs),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=["adult", "compas", "heart", "auto", "blog"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--output", type=Path, default=Path("outputs/accuracy"))
    parser.add_argument("overrides", nargs="*")
    given = parser.parse_args()
    rows = []
    for name in given.data:
        folder = given.output / name
        settings = [f"data={name}", f"methods=[{','.join(METHODS)}]", f"seeds={given.seeds}"]
        command = [sys.executable, "-m", "monoreg", "compare", *settings, f"output_dir={folder}"]
        subprocess.run([*command, *given.overrides], check=True)
        rows.append(summary(name, folder))
    print("| Table | `dln` | `lightgbm` | Standard error | Gain of `dln` | Verdict | Seconds |")
    print("|---" * 7 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
