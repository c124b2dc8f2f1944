"""Makes fitting and scoring independent of the torch modes that the caller has set."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import torch

from monoreg.training.threads import one_thread


def cpu_as_default() -> AbstractContextManager[object]:
    """Undoes `torch.set_default_device`. Rows stay on the CPU, and the trainer moves each batch."""
    if torch.get_default_device().type == "cpu":
        return nullcontext()  # A device mode would slow every torch call down.
    return torch.device("cpu")


def full_precision() -> AbstractContextManager[object]:
    """Turns the caller's autocast off, on whichever device it is on."""
    stack = ExitStack()
    for device in ("cpu", "cuda", "mps", "xpu"):
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            stack.enter_context(torch.autocast(device, enabled=False))
    return stack


@contextmanager
def fitting_environment() -> Iterator[None]:
    """The block that a fit runs in. Large steps of training take more threads by themselves."""
    with torch.inference_mode(False), full_precision(), cpu_as_default(), one_thread():
        yield
