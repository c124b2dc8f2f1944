"""The cases, data and stopwatch that both sides of bench_lattices.py use. Needs NumPy alone."""

import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

KEYPOINTS = 100
LEARNING_RATE = 1e-3
THREADS = int(os.environ.get("BENCH_THREADS", 2))
# One thread's CPU time means the same on a busy machine as on an idle one.
CLOCK = time.process_time if THREADS == 1 else time.perf_counter


class Case(NamedTuple):
    features: int
    lattices: int
    inputs: int
    interpolation: str
    batch: int


def batches(case: Case, convert: Callable[[np.ndarray], Any]) -> Iterator[tuple[Any, Any]]:
    """Batches for ever. The target is noisy and partly falls, so projections have work to do."""
    random = np.random.default_rng(0)
    x = random.random((16, case.batch, case.features), dtype="float32")
    noise = random.standard_normal((16, case.batch, 1), dtype="float32")
    y = np.sqrt(x).mean(2, keepdims=True) + 0.3 * np.sin(6 * x[..., :1]) + 0.1 * noise
    return itertools.cycle([(convert(a), convert(b)) for a, b in zip(x, y, strict=True)])


def milliseconds(
    call: Callable[[], Any], seconds: float, before: Callable[[], Any] = lambda: None
) -> float:
    """The median time of a call, over at least `seconds` and three calls, after one to warm up."""
    call()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        before()
        start = CLOCK()
        call()
        times.append(CLOCK() - start)
    return 1e3 * statistics.median(times)
