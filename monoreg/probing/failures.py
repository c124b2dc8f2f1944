"""Tells the errors that a fallback may answer from those that must reach the user.

We try things that a model may refuse: a gradient, a single row, float64, a tensor with no values.
A full GPU or a scheduler's time limit can strike during any such trial, and is no refusal.
"""

import re
import signal
import traceback

import torch

# Torch raises a plain RuntimeError for these on the CPU and on MPS, and for faults of a device.
_EXHAUSTED = re.compile(r"out of memory|allocate memory|alloc_failed|bad_alloc|CUDA error", re.I)
# Each of autograd's own messages has one of these, as in "derivative for ... is not implemented".
_ABOUT_AUTOGRAD = re.compile(
    r"\bgrad\b|_grad\b|autograd|gradient|derivative|differentia|backward|in-?place|graph leaves"
)
_ABOUT_BATCHING = re.compile(r"vmap|batching rule|functorch|data pointer|storage", re.I)


def is_interruption(error: BaseException) -> bool:
    """Whether the error comes from the machine or from a signal, and not from what was tried.

    >>> is_interruption(torch.OutOfMemoryError()), is_interruption(RuntimeError("bad shape"))
    (True, False)
    """
    if isinstance(error, torch.OutOfMemoryError | MemoryError | TimeoutError):
        return True
    return bool(_EXHAUSTED.search(str(error))) or _was_raised_by_a_signal_handler(error)


def is_autograd_failure(error: BaseException) -> bool:
    """Whether the error says that the model has no derivative, so that differences may stand in.

    >>> is_autograd_failure(RuntimeError("Can't call numpy() on Tensor that requires grad."))
    True
    >>> is_autograd_failure(RuntimeError("The job's time is up."))
    False
    """
    if is_interruption(error):
        return False
    if type(error) is NotImplementedError:
        return True
    return type(error) is RuntimeError and bool(_ABOUT_AUTOGRAD.search(str(error)))


def is_batching_failure(error: BaseException) -> bool:
    """Whether the error says that `torch.func` cannot transform the model, so that a loop must."""
    is_plain = type(error) is RuntimeError and not is_interruption(error)
    return is_plain and bool(_ABOUT_BATCHING.search(str(error)))


def _was_raised_by_a_signal_handler(error: BaseException) -> bool:
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))
