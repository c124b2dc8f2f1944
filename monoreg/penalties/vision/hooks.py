"""Hooks that let the term on the slice totals train the layers before the slices."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def is_training_batch_norm(module: nn.Module) -> bool:
    """Whether `module` is one of torch's batch normalisations, in training mode."""
    return module.training and type(module) in _BATCH_NORMS


@contextmanager
def batch_statistics(norms: list[nn.Module], until: nn.Module) -> Iterator[None]:
    """Until a layer has run, `norms` normalise by the batch, and keep their running statistics.

    Running statistics hide from the gradient that a change of scale or shift is undone in
    training, and a net that follows such a gradient learns slowly or not at all.
    """
    done: list[bool] = []

    def normalise(norm: Any, inputs: Any, _output: Tensor) -> Tensor | None:
        (x,) = inputs
        if done or x.numel() == x.shape[1]:
            return None
        return F.batch_norm(x, None, None, norm.weight, norm.bias, training=True, eps=norm.eps)

    with ExitStack() as hooks:
        for norm in dict.fromkeys(norms):
            hooks.enter_context(norm.register_forward_hook(normalise))
        hooks.enter_context(until.register_forward_hook(lambda *_: done.append(True)))
        yield


@contextmanager
def relu_input(layer: nn.Module) -> Iterator[list[Tensor]]:
    """Gives a list that will hold what went into the layer's last ReLU, if it ends in one."""
    last, found = dict[str, Tensor](), list[Tensor]()

    def before(relu: Any, inputs: Any) -> Any:
        last["input"] = inputs[0]
        return (inputs[0].clone(),) if relu.inplace else None

    def after(_relu: nn.Module, _inputs: Any, output: Tensor) -> None:
        last["output"] = output

    def finish(_layer: nn.Module, _inputs: Any, output: Any) -> None:
        if last and output is last["output"]:
            found.append(last["input"])

    with ExitStack() as hooks:
        for part in layer.modules():
            if isinstance(part, nn.ReLU | nn.ReLU6):
                hooks.enter_context(part.register_forward_pre_hook(before))
                hooks.enter_context(part.register_forward_hook(after))
        hooks.enter_context(layer.register_forward_hook(finish))
        yield found
