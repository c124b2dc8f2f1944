"""Random streams that belong to one thread, so that fits in several threads do not disturb each
other or torch's global generator."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

# fmt: off
_TAKE_A_GENERATOR = frozenset({
    "rand", "randn", "randint", "randperm", "normal", "multinomial", "bernoulli", "poisson",
    "binomial", "_standard_gamma", "_sample_dirichlet", "uniform_", "normal_", "random_",
    "bernoulli_", "exponential_", "cauchy_", "geometric_", "log_normal_", "kaiming_uniform_",
})
_TAKE_NONE = frozenset({
    "rand_like", "randn_like", "randint_like", "dropout", "dropout_", "dropout1d", "dropout2d",
    "dropout3d", "alpha_dropout", "feature_alpha_dropout", "native_dropout", "rrelu",
    "gumbel_softmax", "fractional_max_pool2d", "fractional_max_pool3d", "lstm", "gru", "rnn_tanh",
    "rnn_relu", "scaled_dot_product_attention", "multi_head_attention_forward",
})
# fmt: on
_GLOBAL_LOCK = threading.RLock()
_THREAD = threading.local()


class RandomStream(TorchFunctionMode):
    """Hands a generator of its own to each random function that takes one.

    Dropout and its kind take none. For them the global generator is locked and seeded from their
    first call to the end of the block, and then restored.
    """

    def __init__(self, seed: int, cleanup: ExitStack) -> None:
        super().__init__()
        self.seed, self.cleanup = seed, cleanup
        self.generators: dict[torch.device, torch.Generator] = {}
        self.borrowed: set[torch.device] = set()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _TAKE_A_GENERATOR:
            if kwargs.get("generator") is None and _THREAD.stream is self:
                kwargs = kwargs | {"generator": self._generator(_device(args, kwargs))}
        elif name in _TAKE_NONE and _THREAD.stream is self:
            self.borrow(_device(args, kwargs))
        return func(*args, **kwargs)

    def borrow(self, device: torch.device) -> None:
        """Lock and seed the global generator of `device` until the block ends."""
        if device in self.borrowed or device.type == "meta":
            return
        self.borrowed.add(device)
        self.cleanup.enter_context(_GLOBAL_LOCK)
        module: Any = torch if device.type == "cpu" else torch.get_device_module(device)
        where = () if device.type == "cpu" else (device,)
        self.cleanup.callback(module.set_rng_state, module.get_rng_state(*where), *where)
        module.set_rng_state(torch.Generator(device).manual_seed(self.seed + 1).get_state(), *where)

    def _generator(self, device: torch.device) -> torch.Generator | None:
        if device not in self.generators and device.type != "meta":
            self.generators[device] = torch.Generator(device).manual_seed(self.seed)
        return self.generators.get(device)


@contextmanager
def seeded(seed: int) -> Iterator[RandomStream]:
    """Within the block, what torch draws in this thread depends on `seed` alone.

    >>> with seeded(0):
    ...     first = torch.rand(3)
    >>> with seeded(0):
    ...     torch.equal(torch.rand(3), first)
    True
    """
    with ExitStack() as cleanup:
        cleanup.callback(setattr, _THREAD, "stream", getattr(_THREAD, "stream", None))
        _THREAD.stream = RandomStream(seed, cleanup)
        with _THREAD.stream as stream:
            yield stream


def mixed_seed(*numbers: int) -> int:
    """One seed from several numbers, unrelated to the seed of any other numbers."""
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


def _device(args: Any, kwargs: dict[str, Any]) -> torch.device:
    if kwargs.get("device") is not None:
        return torch.device(kwargs["device"])
    tensors = (each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor))
    return next((each.device for each in tensors), None) or torch.get_default_device()
