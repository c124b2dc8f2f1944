"""One epoch of a 50 x 9 DLN on generated rows of 10 features: seconds and peak memory.

    python scripts/benchmarks/lattices/bench_lattice_scale.py

Each size runs in a process of its own, and its time includes placing the keypoints.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from torch.utils.data import TensorDataset

from monoreg import Constraints, Domain
from monoreg.models import DeepLatticeNetwork
from monoreg.training import Supervised, Trainer


def generate(rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    x = torch.randn(rows, 10)
    y = x[:, :1].sigmoid() * x[:, 1:2].sigmoid() + x[:, 5:6].sin() + 0.1 * torch.randn(rows, 1)
    return x, y


def fit(rows: int) -> tuple[float, float]:
    """The seconds of one epoch, and the validation loss after it."""
    torch.manual_seed(0)
    (x, y), validation = generate(rows), generate(4096)
    start = time.perf_counter()
    model = DeepLatticeNetwork(
        Constraints(increasing=range(5)),
        Domain.from_data(x),
        data=x,
        lattices=50,
        lattice_inputs=9,
        keypoints=100,
    )
    task = Supervised(model, torch.nn.functional.mse_loss, validation)
    figures = Trainer(epochs=1, lr=1e-3, device="cpu").fit(task, TensorDataset(x, y))
    return time.perf_counter() - start, figures["loss"]


def measure(rows: int) -> tuple[float, float, float]:
    fit(512)  # Loads the kernels, which is no part of an epoch.
    return *fit(rows), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[150_000, 1_500_000])
    print("| Rows | Seconds | Validation MSE | Peak GB |")
    for count in parser.parse_args().rows:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, loss, peak = pool.submit(measure, count).result()
        print(f"| {count:,} | {seconds:.1f} | {loss:.4f} | {peak:.2f} |", flush=True)
