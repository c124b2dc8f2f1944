"""Time the six-layer DLN: fused kernels, plain torch and, with --tfl, TensorFlow Lattice.

    python -m venv .venv-tfl && .venv-tfl/bin/pip install tensorflow-cpu tf-keras tensorflow-lattice
    python scripts/benchmarks/lattices/bench_lattices.py --tfl .venv-tfl/bin/python

A training step is forward, backward, Adam and the projection. Run it on an idle machine, or set
BENCH_THREADS=1, which gives each side one thread and counts CPU time.
"""

import argparse
import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from bench_lattice_common import KEYPOINTS, LEARNING_RATE, THREADS, Case, batches, milliseconds
from torch.utils._python_dispatch import TorchDispatchMode

from monoreg import Constraints, Domain
from monoreg.layers import plain_torch
from monoreg.models import DeepLatticeNetwork

SHAPES = [(90, 70, 5), (10, 50, 9)]
# TensorFlow runs faster when glibc keeps the memory that it frees.
TFL_SETTINGS = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    "MALLOC_TOP_PAD_": str(2**28),
    "MALLOC_ARENA_MAX": "1",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}
PATHS = {"fused": contextlib.nullcontext, "plain": plain_torch}
Times = dict[str, float]


def build(case: Case) -> DeepLatticeNetwork:
    torch.manual_seed(0)
    return DeepLatticeNetwork(
        Constraints(increasing=range(case.features)),
        Domain([0] * case.features, [1] * case.features),
        lattices=case.lattices,
        lattice_inputs=case.inputs,
        keypoints=KEYPOINTS,
        interpolation=case.interpolation,
    )


class OperatorCounter(TorchDispatchMode):
    """Counts the calls of ATen operators that compute something, which views do not."""

    calls = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls += not func.is_view
        return func(*args, **(kwargs or {}))


def stopwatch(case: Case, path: Callable[[], Any]) -> Callable[[float], Times]:
    """Gives a function that goes on training one model for some seconds, and times it."""
    model, data = build(case), batches(case, torch.from_numpy)
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)
    row = next(data)[0][:1]

    def train() -> None:
        x, y = next(data)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()

    def project() -> None:
        for layer in model.layers:
            layer._feasible_weight()

    def measure(seconds: float) -> Times:
        model.train()
        times = {"train": milliseconds(train, seconds)}
        times["project"] = milliseconds(project, seconds / 100, before=train)
        if path is plain_torch:
            with OperatorCounter() as counter:
                train()
            times["operators"] = counter.calls
        model.eval()
        with torch.no_grad():
            times["infer"] = milliseconds(lambda: model(next(data)[0]), seconds / 3)
            times["row"] = milliseconds(lambda: model(row), seconds / 10)
        return times

    def on_path(seconds: float) -> Times:
        with path():
            return measure(seconds)

    return on_path


def best(rounds: Sequence[Times]) -> Times:
    return {key: min(times[key] for times in rounds) for key in rounds[0]}


@contextlib.contextmanager
def tfl_worker(python: str, seconds: float) -> Iterator[Callable[[Case], Times]]:
    """Gives a function from a case to the peer's times, each the best of its two modes."""
    command = [python, str(Path(__file__).with_name("bench_lattice_tfl.py"))]
    pipe, settings = subprocess.PIPE, os.environ | TFL_SETTINGS
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=settings) as worker:

        def ask(case: Case) -> Times:
            print(json.dumps([case, seconds]), file=worker.stdin, flush=True)
            return best(json.loads(worker.stdout.readline()))

        yield ask


def first_step_seconds() -> tuple[float, float]:
    """Building a network and taking one step in a new process: with no kernel cache, then with."""
    with tempfile.TemporaryDirectory() as cache:
        command, settings = [sys.executable, __file__, "--first-step"], {"NUMBA_CACHE_DIR": cache}
        cold, warm = (subprocess.check_output(command, env=os.environ | settings) for _ in range(2))
    return float(cold), float(warm)


def row_of(case: Case, name: str, times: Times, peer: Times | None) -> str:
    cells = [f"{case.features}, {case.lattices} x {case.inputs}", case.interpolation, case.batch]
    cells.append(name)
    for key in ("train", "infer", "row"):
        cells.append(f"{times[key]:.3g}" + (f" ({peer[key] / times[key]:.1f})" if peer else ""))
    cells.append(f"{times['project'] / times['train']:.0%}" if "project" in times else "")
    return "| " + " | ".join(map(str, [*cells, times.get("operators", "")])) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--tfl", metavar="PYTHON", help="an interpreter with tensorflow-lattice")
    parser.add_argument("--batch", type=int, nargs="+", default=[256, 4096])
    parser.add_argument("--interpolation", nargs="+", default=["multilinear", "simplex"])
    parser.add_argument("--seconds", type=float, default=0.7, help="of training steps, each round")
    parser.add_argument("--rounds", type=int, default=3, help="taken in turns; the best counts")
    parser.add_argument("--compile-time", action="store_true", help="also time the first step")
    parser.add_argument("--first-step", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    torch.set_num_threads(THREADS)
    if options.first_step:
        start = time.perf_counter()
        build(Case(*SHAPES[0], "multilinear", 256))(torch.rand(256, 90)).sum().backward()
        print(time.perf_counter() - start)
        return

    print("Times are median milliseconds. In brackets: how many times as long TFL takes.")
    print("| Shape | Interpolation | Batch | Path | Train | Infer | Row | Projection | Operators |")
    peer = tfl_worker(options.tfl, options.seconds) if options.tfl else contextlib.nullcontext()
    with peer as ask:
        for batch, kind, shape in itertools.product(options.batch, options.interpolation, SHAPES):
            case = Case(*shape, kind, batch)
            ours = {name: stopwatch(case, path) for name, path in PATHS.items()}
            rounds: dict[str, list[Times]] = defaultdict(list)
            for _ in range(options.rounds):
                if ask:
                    rounds["TFL"].append(ask(case))
                for name, measure in ours.items():
                    rounds[name].append(measure(options.seconds))
            for name, times in rounds.items():
                against = best(rounds["TFL"]) if ask and name != "TFL" else None
                print(row_of(case, name, best(times), against), flush=True)
    if options.compile_time:
        cold, warm = first_step_seconds()
        print(f"First step: {cold:.1f} s to compile, {warm:.1f} s from the cache.")


if __name__ == "__main__":
    main()
