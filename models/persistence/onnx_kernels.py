"""Keeping an exported graph to what onnxruntime can run, which in float64 is not everything."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from monoreg.errors import InputError, require

_NO_KERNEL = re.compile(r"Could not find an implementation for (\w+)")
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _elu(x: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return torch.where(x > 0, x, x.new_tensor(alpha) * (x.exp() - 1))


def _celu(x: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return torch.where(x > 0, x, x.new_tensor(alpha) * ((x / x.new_tensor(alpha)).exp() - 1))


def _selu(x: Tensor, inplace: bool = False) -> Tensor:
    return x.new_tensor(_SELU_SCALE) * _elu(x, _SELU_ALPHA)


def _softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    scaled = x * x.new_tensor(beta)
    return torch.where(scaled > threshold, x, (1 + scaled.exp()).log() / x.new_tensor(beta))


def _silu(x: Tensor, inplace: bool = False) -> Tensor:
    return x / (1 + (-x).exp())


_PLAIN: dict[Any, Callable[..., Tensor]] = {
    functional.elu: _elu,
    functional.celu: _celu,
    functional.selu: _selu,
    functional.softplus: _softplus,
    functional.silu: _silu,
}


class _PlainActivations(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _PLAIN and args and args[0].dtype == torch.float64:
            result = _PLAIN[func](*args, **kwargs)
            return args[0].copy_(result) if kwargs.get("inplace") else result
        return func(*args, **kwargs)


class WithPlainActivations(nn.Module):
    """Writes the module's float64 activations with `exp` and `log`, at no loss of precision."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Any:
        with _PlainActivations():
            return self.module(x)


def make_runnable(proto: Any) -> Any:
    """Load the graph in onnxruntime, moving to float32 each operator that has no float64 kernel."""
    runtime = require("onnxruntime", extra="onnx")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    while True:
        try:
            runtime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
            return proto
        except Exception as error:  # onnxruntime's errors share no other base
            lacking = _NO_KERNEL.search(str(error))
            proto = lacking and _in_float32(proto, lacking[1])
            if proto is None:
                raise InputError(f"onnxruntime cannot run this model's graph: {error}") from error


def _is_function(onnx: Any, operator: str) -> bool:
    schema = onnx.defs.get_schema(operator)
    return schema.has_function or schema.has_context_dependent_function


def _in_float32(proto: Any, operator: str) -> Any:
    """The graph with casts around each float64 node of this kind; None if there is none."""
    onnx = require("onnx", extra="onnx")
    proto, types = onnx.shape_inference.infer_shapes(proto), onnx.TensorProto
    graph = proto.graph
    values = (*graph.input, *graph.value_info, *graph.output)
    doubles = {each.name for each in values if each.type.tensor_type.elem_type == types.DOUBLE}
    doubles |= {each.name for each in graph.initializer if each.data_type == types.DOUBLE}
    kinds = {node.op_type for node in graph.node if not node.domain}
    # An operator that is not in the graph comes from one that the runtime expands, such as Gelu.
    kinds = {operator} if operator in kinds else {k for k in kinds if _is_function(onnx, k)}
    nodes = []
    for node in graph.node:
        after = []
        if node.op_type in kinds:
            stem = f"{node.output[0]} float32"
            for place, name in enumerate(node.input):
                if name in doubles:
                    cast = node.input[place] = f"{stem} input {place}"
                    nodes.append(onnx.helper.make_node("Cast", [name], [cast], to=types.FLOAT))
            for place, name in enumerate(node.output):
                if name in doubles:
                    cast = node.output[place] = f"{stem} output {place}"
                    after.append(onnx.helper.make_node("Cast", [cast], [name], to=types.DOUBLE))
        nodes += [node, *after]
    if len(nodes) == len(graph.node):
        return None
    del graph.node[:]
    graph.node.extend(nodes)
    return proto
