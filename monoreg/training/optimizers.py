"""The `optimizer` and `precision` settings of a `Trainer`."""

import inspect
from collections.abc import Callable
from functools import partial

import torch
from torch.optim import Optimizer

from monoreg.arguments import check_choice
from monoreg.errors import InputError
from monoreg.training.tasks import Task

OptimizerFactory = Callable[..., Optimizer]

# The names of torch, of Lightning and of Accelerate. None stands for no autocast.
_AUTOCAST_DTYPES = {
    **dict.fromkeys(("float32", "32", "32-true", "fp32")),
    **dict.fromkeys(("bfloat16", "bf16", "bf16-mixed"), torch.bfloat16),
    **dict.fromkeys(("float16", "16", "16-mixed", "fp16"), torch.float16),
}


def autocast_dtype(precision: str | int) -> torch.dtype | None:
    """The dtype that a training step is autocast to, or None at full precision."""
    return _AUTOCAST_DTYPES[check_choice("trainer.precision", str(precision), _AUTOCAST_DTYPES)]


def optimizer_factory(optimizer: str | OptimizerFactory) -> OptimizerFactory:
    """The class in `torch.optim` that a name stands for, or the given class or partial."""
    if isinstance(optimizer, str):
        classes = {
            name.lower(): kind
            for name, kind in vars(torch.optim).items()
            if isinstance(kind, type) and issubclass(kind, Optimizer) and kind is not Optimizer
        }
        optimizer = classes[check_choice("trainer.optimizer", optimizer.lower(), classes)]
    if not callable(optimizer):
        raise InputError(
            f"trainer.optimizer is {optimizer!r}. Give a name such as sgd, or a class or partial "
            "that takes the parameters, such as partial(torch.optim.SGD, momentum=0.9)."
        )
    if getattr(optimizer, "func", optimizer) is torch.optim.LBFGS:
        raise InputError("trainer.optimizer cannot be LBFGS, which needs the same batch each step.")
    if isinstance(optimizer, partial):
        try:
            inspect.signature(optimizer.func).bind_partial(**optimizer.keywords)
        except TypeError as error:
            raise InputError(f"trainer.optimizer {error}.") from None
    return optimizer


def build_optimizer(
    task: Task, optimizer: str | OptimizerFactory | None, lr: float, weight_decay: float
) -> Optimizer:
    """The task's own optimiser, or the given one. A partial's `lr` and `weight_decay` win."""
    if optimizer is None:
        return task.optimizer(lr, weight_decay)
    if type(task).optimizer is not Task.optimizer:
        raise InputError("This model brings its own optimiser. Leave trainer.optimizer out.")
    factory = optimizer_factory(optimizer)
    settings = {"lr": lr}
    if weight_decay:  # not every optimiser takes one
        settings["weight_decay"] = weight_decay
    elif "weight_decay" in inspect.signature(factory).parameters:  # AdamW's default is not 0
        settings["weight_decay"] = 0.0
    if isinstance(factory, partial):
        settings |= {name: factory.keywords[name] for name in settings if name in factory.keywords}
    try:
        return factory(task.parameter_groups(settings["lr"]), **settings)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot build trainer.optimizer: {error}") from error
