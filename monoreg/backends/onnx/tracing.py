"""Tracing a torch module into an ONNX graph that takes batches of any size."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from onnx import ModelProto
from onnxscript import optimizer
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from monoreg.backends.onnx.graph import OPSET
from monoreg.errors import InputError
from monoreg.layers.base import for_export

_TRACED_ROWS = 3  # The exporter takes a size of 0 or 1 to be fixed.
_ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "rdiv", "gt", "ge", "lt", "le", "eq", "ne"}


def frozen_copy(module: nn.Module) -> nn.Module:
    """A copy to trace: on the CPU, in eval mode, and with its constrained weights projected."""
    return for_export(module).cpu()


def trace(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    output_names: Sequence[str],
    any_length: bool = False,
) -> ModelProto:
    """The graph of `module(*inputs.values())`, in which the first axis of each input is "rows".

    With `any_length`, each other axis stays open too, unless the module fixes its size.
    """
    batch = tuple(torch.cat([each[:1].detach().cpu()] * _TRACED_ROWS) for each in inputs.values())
    rows = torch.export.Dim("rows")
    other = torch.export.Dim.AUTO if any_length else torch.export.Dim.STATIC
    axes = tuple({0: rows} | dict.fromkeys(range(1, each.ndim), other) for each in batch)
    try:
        with _quietly(), torch.device("cpu"):
            program = torch.onnx.export(
                _KeepingFloat64(module).eval(),
                batch,
                input_names=list(inputs),
                output_names=list(output_names),
                dynamic_shapes=(axes,),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
                # The optimiser's rewrites drop a term below 1e-8, or a factor within 1e-5 of 1.
                optimize=False,
            )
            assert program is not None
            optimizer.inline(program.model)
            optimizer.fold_constants(program.model)
            optimizer.remove_unused_nodes(program.model)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"torch cannot export this model to ONNX: {cause}") from error
    traced = program.model_proto
    for node in traced.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of the exporting machine
    return traced


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide the exporter's notes on its own internals, such as which packages it did not find."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


class _KeepingFloat64(nn.Module):
    """Runs a module so that its float64 arithmetic is still float64 in the graph.

    onnxruntime has `Exp` and `Log` in float64, but few activations, so those are written out. And
    the exporter rounds a Python number to float32, so each is first made a tensor.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: Tensor) -> Any:
        with _Float64Rewrites():
            return self.module(*inputs)


class _Float64Rewrites(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        first = args[0] if args else None
        if not isinstance(first, Tensor) or first.dtype != torch.float64:
            return func(*args, **kwargs)
        if func in _PLAIN:
            result = _PLAIN[func](*args, **kwargs)
            return first.copy_(result) if kwargs.get("inplace") else result
        if getattr(func, "__name__", "").strip("_") in _ARITHMETIC:
            args = [first.new_tensor(each) if type(each) is float else each for each in args]
        return func(*args, **kwargs)


def _elu(x: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return torch.where(x > 0, x, x.new_tensor(alpha) * (x.exp() - 1))


def _celu(x: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return torch.where(x > 0, x, x.new_tensor(alpha) * ((x / x.new_tensor(alpha)).exp() - 1))


def _selu(x: Tensor, inplace: bool = False) -> Tensor:
    alpha, scale = 1.6732632423543772, 1.0507009873554805  # as `nn.SELU` defines them
    return x.new_tensor(scale) * _elu(x, alpha)


def _softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    scaled = x * x.new_tensor(beta)
    return torch.where(scaled > threshold, x, (1 + scaled.exp()).log() / x.new_tensor(beta))


def _silu(x: Tensor, inplace: bool = False) -> Tensor:
    return x / (1 + (-x).exp())


_PLAIN: dict[Callable[..., Tensor], Callable[..., Tensor]] = {
    functional.elu: _elu,
    functional.celu: _celu,
    functional.selu: _selu,
    functional.softplus: _softplus,
    functional.silu: _silu,
}
