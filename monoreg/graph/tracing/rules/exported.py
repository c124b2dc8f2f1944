"""Rules for the ATen operators that a module from `torch.export` calls.

Most share their name and their arguments with a function of torch, and take its rule. These are
the ones that do not.
"""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import functional

from monoreg.graph.tracing.rules.base import aten_rule, within_row
from monoreg.graph.tracing.tracer import Tracer


@aten_rule("slice")
def _slice(x: Tracer, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Tensor:
    is_whole = start in (None, 0) and end in (None, sys.maxsize) and step == 1
    if is_whole:
        return x[:]
    return x[(*[slice(None)] * within_row(x, dim), slice(start, end, step))]


@aten_rule("index")
def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return x[tuple(slice(None) if each is None else each for each in indices)]


@aten_rule("batch_norm")
def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    uses_cudnn: bool,
) -> Tensor:
    return functional.batch_norm(x, mean, variance, weight, bias, training, momentum, eps)


@aten_rule("_native_batch_norm_legit_no_training")
def _batch_norm_in_eval_mode(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> tuple[Tensor, None, None]:
    return functional.batch_norm(x, mean, variance, weight, bias, False, momentum, eps), None, None


@aten_rule("index_put_")
def _assign(x: Tensor, indices: Sequence[Tensor | None], values: Tensor) -> Tensor:
    key = tuple(slice(None) if each is None else each for each in indices)
    x[key[0] if len(key) == 1 else key] = values
    return x


def _adaptive_max_pool(name: str, x: Tensor, size: Sequence[int]) -> tuple[Tensor, None]:
    """The second result is the indices, which cannot be used."""
    return getattr(functional, name)(x, size), None


for _name in ("adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d"):
    aten_rule(_name)(partial(_adaptive_max_pool, _name))
aten_rule("log_sigmoid")(functional.logsigmoid)
aten_rule("sym_size")(lambda x, dim: x.shape[dim])
aten_rule("_assert_tensor_metadata")(lambda *_, **__: None)
aten_rule("view", "_unsafe_view")(lambda x, sizes: x.reshape(sizes))
aten_rule("alias")(lambda x: x[:])
aten_rule("_to_copy")(lambda x, **options: x.to(**options).clone())
aten_rule("split_with_sizes")(lambda x, sizes, dim=0: x.split(sizes, dim))
aten_rule("constant_pad_nd")(lambda x, pad, value=0: functional.pad(x, pad, value=value))
aten_rule("embedding")(lambda weight, ids, *_: functional.embedding(ids, weight))
aten_rule("_softmax")(lambda x, dim, half_to_float: x.softmax(dim))
aten_rule("_log_softmax")(lambda x, dim, half_to_float: x.log_softmax(dim))
