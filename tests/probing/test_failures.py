"""A fallback answers what a model refuses, and never a full device or a time limit."""

import signal

import pytest
import torch
from awkward import Custom, recurrent

from monoreg import Constraints, Domain, audit, violation_rates
from monoreg.probing.devices import without_tf32
from monoreg.probing.failures import is_interruption

RISING, BOX = Constraints([0]), Domain([0] * 5, [1] * 5)


def failing_at(call, error):
    """A model with a free branch and a further argument, which raises at one call of the branch."""
    calls = []

    def branch(m, x):
        calls.append(None)
        if len(calls) == call:
            raise error
        return m.cell(x)

    inner = Custom(branch, cell=recurrent(torch.nn.GRU)())
    return Custom(lambda m, x, shift: m.inner(x[:, 1:]) - x[:, :1] + shift, inner=inner)


@pytest.mark.parametrize("call", range(1, 20, 2))
def test_running_out_of_memory_at_any_call_reaches_the_user(call):
    model = failing_at(call, torch.OutOfMemoryError("out of memory"))
    with pytest.raises(torch.OutOfMemoryError):
        audit(model, RISING, BOX, args=(torch.rand(3, 1),))


@pytest.mark.parametrize("outputs", [1, 2])
def test_only_a_failure_of_autograd_makes_the_rates_fall_back_on_sweeps(outputs):
    def time_limit(m, x):
        if x.requires_grad:
            raise RuntimeError("The job's time is up.")
        return x

    rules = dict.fromkeys(range(outputs), RISING)
    with pytest.raises(RuntimeError, match="time is up"):
        violation_rates(Custom(time_limit), rules, BOX, n=8)
    through_numpy = Custom(lambda m, x: torch.from_numpy(x.numpy()))
    assert violation_rates(through_numpy, rules, BOX, n=8)["random"].method == "sweep"


def test_any_error_from_a_signal_handler_is_an_interruption():
    def handler(number, frame):
        raise RuntimeError("no gradient for you")

    before = signal.signal(signal.SIGTERM, handler)
    try:
        with pytest.raises(RuntimeError) as caught:
            signal.raise_signal(signal.SIGTERM)
        assert is_interruption(caught.value)
    finally:
        signal.signal(signal.SIGTERM, before)


def test_the_users_precision_is_off_for_the_checks_and_then_restored():
    torch.set_float32_matmul_precision("high")
    try:
        with without_tf32():
            assert not (torch.backends.cudnn.allow_tf32 or torch.backends.cuda.matmul.allow_tf32)
        assert torch.backends.cudnn.allow_tf32 and torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
