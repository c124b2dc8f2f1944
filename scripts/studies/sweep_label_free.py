"""Sweep the label-free latent penalty, and print a Markdown table of validation figures.

    python scripts/studies/sweep_label_free.py                      # all three parts
    python scripts/studies/sweep_label_free.py --part beta experiment.pairs=64000

Further words are Hydra overrides of `experiment=vae_label_free`. No test image is looked at.
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import mean

import torch
from hydra import compose, initialize_config_module

from monoreg.experiments.running.job import Job, build
from monoreg.experiments.studies import vae
from monoreg.experiments.studies.image_runs import PENALISED
from monoreg.experiments.studies.vae_measures import mutual_information_gap

SHORT = [
    "experiment=vae_label_free",
    "experiment.control=false",
    "experiment.pairs=16000",
    "experiment.beta=1",
    "experiment.restarts=1",
    "experiment.held_out=2000",
    "trainer.progress=false",
]
NO_PENALTY = "penalty.weight=0"
PARTS = {
    "penalty": [[NO_PENALTY]]
    + [
        [f"penalty.weight={weight}", f"penalty.temperature={temperature}"]
        for weight, temperature in ((3, 0.001), (10, 0.01), (100, 0.01), (30, 0.1), (1000, 1))
    ],
    "beta": [[f"experiment.beta={b}", *rest] for b in (4, 16) for rest in ([NO_PENALTY], [])],
    "latents": [[f"model.latents={n}", *rest] for n in (6, 20) for rest in ([NO_PENALTY], [])],
}


def one_run(overrides: list[str]) -> tuple[float, float, float]:
    """Hue order, reconstruction error and MIG on the validation images."""
    torch.set_num_threads(1)
    with initialize_config_module("monoreg.conf", version_base="1.3"):
        config = compose("config", overrides)
    with tempfile.TemporaryDirectory() as folder:
        job = Job(config, build(config.data), Path(folder), lambda figures: None)
        examined = vae.train(job)[0][PENALISED]
    encoded = examined.validation
    return examined.hue_order(encoded, 200), encoded.mse, mutual_information_gap(encoded)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--part", choices=PARTS, action="append")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    settings = [setting for part in options.part or PARTS for setting in PARTS[part]]
    runs = [
        [*SHORT, *options.overrides, *setting, f"seed={seed}"]
        for setting in settings
        for seed in range(options.seeds)
    ]
    print("| Setting | Hue order, by seed | Reconstruction MSE | MIG |\n|---|---|---|---|")
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        results = pool.map(one_run, runs)
        for setting in settings:
            orders, errors, gaps = zip(*(next(results) for _ in range(options.seeds)), strict=True)
            by_seed = ", ".join(f"{order:.2f}" for order in orders)
            cells = [f"`{' '.join(setting)}`", by_seed, f"{mean(errors):.4f}", f"{mean(gaps):.2f}"]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
