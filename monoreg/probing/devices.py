"""Global settings of torch that we change while we call a model, and then restore."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch

CPU = torch.device("cpu")

# Since torch 2.9, each backend has a precision for each kind of operation.
_PRECISION_FLAGS = (
    ("cuda", "matmul"),
    ("cudnn", "conv"),
    ("cudnn", "rnn"),
    ("mkldnn", "matmul"),
    ("mkldnn", "conv"),
    ("mkldnn", "rnn"),
)
_AUTOCAST_DEVICES = tuple(filter(torch.amp.is_autocast_available, ("cpu", "cuda", "mps", "xpu")))
_REDUCED = ("tf32", "bf16")


def current_default_device() -> torch.device:
    """Where new tensors go. `torch.get_default_device` misses `with torch.device(...)` in 2.7."""
    return torch.empty(0).device


def default_device(device: torch.device) -> AbstractContextManager[Any]:
    """A block in which new tensors go to `device`. It costs nothing if they do so already."""
    return nullcontext() if current_default_device() == device else device


def without_autocast() -> AbstractContextManager[Any]:
    """Turns the caller's autocast off, on whichever device it is on."""
    stack = ExitStack()
    for device in _AUTOCAST_DEVICES:
        if torch.is_autocast_enabled(device):
            stack.enter_context(torch.autocast(device, enabled=False))
    return stack


@contextmanager
def without_tf32() -> Iterator[None]:
    """A block in which float32 products keep all their bits.

    By default cuDNN rounds the factors of a convolution to TF32, which has 11 significant bits.
    That is enough to make a monotone network fall.
    """
    backends = torch.backends
    owners = [getattr(getattr(backends, name), kind, None) for name, kind in _PRECISION_FLAGS]
    flags: list[Any] = [owner for owner in owners if hasattr(owner, "fp32_precision")]
    with ExitStack() as stack:
        for flag in flags:
            stack.callback(_restore_precision, flag, flag.fp32_precision)
        # Torch wants its older switches to agree with the flags. They cannot even be read once
        # the user has set the flags alone.
        with suppress(RuntimeError):
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                stack.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            if backends.cudnn.allow_tf32:
                stack.callback(setattr, backends.cudnn, "allow_tf32", True)
                backends.cudnn.allow_tf32 = False
        for flag in flags:
            if flag.fp32_precision in _REDUCED:
                flag.fp32_precision = "ieee"
        yield


def _restore_precision(flag: Any, precision: str) -> None:
    if flag.fp32_precision != precision:
        flag.fp32_precision = "none"  # It may have inherited the value, and should do so again.
    if flag.fp32_precision != precision:
        flag.fp32_precision = precision
