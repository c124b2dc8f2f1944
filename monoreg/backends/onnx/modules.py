"""Any torch module as an ONNX graph, from a tensor or from a dict of tensors."""

from collections.abc import Mapping, Sequence

import torch
from onnx import ModelProto
from torch import Tensor, nn

from monoreg.backends.onnx.runtime import make_runnable
from monoreg.backends.onnx.tracing import frozen_copy, trace
from monoreg.errors import InputError
from monoreg.torch_private import tree_leaves

Batch = Tensor | Mapping[str, Tensor]


def module_to_onnx(module: nn.Module, example: Batch) -> ModelProto:
    """The graph of a module that takes batches like `example`.

    A tensor is named "input" or "output", and each tensor of a dict is named by its key.
    """
    takes_dict = isinstance(example, Mapping)
    inputs = dict(example) if isinstance(example, Mapping) else {"input": example}
    for key, value in inputs.items():
        if not (isinstance(key, str) and isinstance(value, Tensor) and value.ndim and len(value)):
            raise InputError(
                f"The example's {key!r} is no batch. Give a tensor, or a dict from names to "
                "tensors, with at least one row along the first axis."
            )
    inputs = {key: value.cpu() for key, value in inputs.items()}
    module = frozen_copy(module)
    with torch.no_grad():
        result = module(dict(inputs) if takes_dict else inputs["input"])
    # A graph cannot give an output the name of one of its inputs.
    names = [f"{name}_output" if name in inputs else name for name in _output_names(result)]
    flat = _WithFlatArguments(module, list(inputs) if takes_dict else None)
    return make_runnable(trace(flat, inputs, names, any_length=takes_dict))


class _WithFlatArguments(nn.Module):
    """Takes the tensors of a dict one by one, and returns the tensors of any result as a list."""

    def __init__(self, module: nn.Module, keys: Sequence[str] | None) -> None:
        super().__init__()
        self.module, self.keys = module, keys

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        batch = inputs[0] if self.keys is None else dict(zip(self.keys, inputs, strict=True))
        return _tensors_in(self.module(batch))


def _tensors_in(result: object) -> list[Tensor]:
    values = list(result.values()) if isinstance(result, Mapping) else result
    return [each for each in tree_leaves(values) if isinstance(each, Tensor)]


def _output_names(result: object) -> list[str]:
    """A name for each tensor. Further tensors of one name are numbered, as in "output_1"."""
    named = result if isinstance(result, Mapping) else {"output": result}
    return [
        f"{key}_{place}" if place else str(key)
        for key, value in named.items()
        for place in range(len(_tensors_in(value)))
    ]
