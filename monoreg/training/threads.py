"""How many CPU threads to compute on.

torch's threads wait for each other after every operation, and they spin while they wait. If another
program holds one of the cores, each wait lasts a time slice of the scheduler, and a model made of
short operations runs ten times slower. Such a model also gains little from a second thread, so it
gets one, and only its fused kernels are shared out. The choice depends on the size of the work
alone, and never on the machine's load, so that the same seed gives the same result.
"""

import functools
import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any

import torch

# A step of this many multiply-adds takes one core about a tenth of a second. From there on, its
# operations outlast a time slice, and waiting for a busy core costs no more than sharing it.
LARGE_WORK = 1e9
_LEAST_SHARED_WORK = 2e7  # For less, waking a thread and filling its cache cost what it saves.


class _Allowance:
    """The number of threads that the user allows, kept while any of our blocks lowers it.

    A new Python thread inherits the number that was last set in any other, so each block cannot
    simply restore the number that it found.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.open_blocks = 0
        self.threads = 1
        self.current = threading.local()

    @contextmanager
    def held(self) -> Iterator[int]:
        with self.lock:
            if self.open_blocks == 0:
                self.threads = torch.get_num_threads()
            self.open_blocks += 1
        try:
            yield self.threads
        finally:
            with self.lock:
                self.open_blocks -= 1


_ALLOWANCE = _Allowance()


@contextmanager
def threads_for(work: float) -> Iterator[int]:
    """Compute on one thread within the block, unless `work` is large. Yields the number in use.

    Large work gets as many threads as torch had before the outermost block, even inside a block
    for small work.

    Args:
        work: The multiply-adds of one step or call, such as parameters times rows.

    >>> with threads_for(1e6) as threads:
    ...     threads, torch.get_num_threads()
    (1, 1)
    """
    with _ALLOWANCE.held() as allowed:
        outer = getattr(_ALLOWANCE.current, "threads", None)
        threads = allowed if work >= LARGE_WORK else 1
        _ALLOWANCE.current.threads = threads
        _use(threads)
        try:
            yield threads
        finally:
            _ALLOWANCE.current.threads = outer
            _use(allowed if outer is None else outer)


@contextmanager
def one_thread() -> Iterator[None]:
    """The block for work that is made of short operations. It also serves as a decorator."""
    with threads_for(0):
        yield


def share_out(kernel: Callable[..., None], count: int, work: float, *arguments: Any) -> None:
    """Call `kernel(first, last, *arguments)` on parts of `range(count)`, in several threads.

    It is for a kernel that releases the GIL, and whose results do not depend on the parts. These
    threads sleep while they wait, and the caller takes any part that has not been started, so
    a busy core costs little.

    Args:
        work: The multiply-adds of all parts together.

    >>> import numpy as np
    >>> out = np.zeros(3)
    >>> share_out(lambda first, last, out: out[first:last].fill(1), 3, 1e9, out)
    >>> out.tolist()
    [1.0, 1.0, 1.0]
    """
    with _ALLOWANCE.held() as allowed:
        threads = max(1, min(allowed, count, int(work // _LEAST_SHARED_WORK)))
    parts = iter(list(pairwise(math.ceil(count * k / threads) for k in range(threads + 1))))

    def take_parts() -> None:
        for first, last in parts:
            kernel(first, last, *arguments)

    helping = []
    with suppress(RuntimeError):  # A pool takes no work once the main thread has ended.
        helping = [_helpers(os.getpid()).submit(take_parts) for _ in range(threads - 1)]
    take_parts()
    for future in helping:
        if not future.cancel():
            future.result()


@functools.cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """A pool for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="monoreg")


def _use(threads: int) -> None:
    if torch.get_num_threads() != threads:  # setting it empties oneDNN's cache
        torch.set_num_threads(threads)
