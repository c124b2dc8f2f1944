"""What is known of some torch functions that have no rule: their ranges, and where they are NaN."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from monoreg.graph.tracing.tracer import Tracer

ValueRange = tuple[float, float]

ANY_VALUE = (-math.inf, math.inf)
_RANGES = {
    **dict.fromkeys(("softmax", "softmin", "one_hot"), (0.0, 1.0)),
    **dict.fromkeys(("sin", "cos", "normalize"), (-1.0, 1.0)),
    **dict.fromkeys(("norm", "linalg_norm", "linalg_vector_norm", "std", "var"), (0.0, math.inf)),
}

_TINY = torch.finfo(torch.float32).tiny
_NOT_NEGATIVE = ((0.0, math.inf),)
_NOT_ZERO = ((-math.inf, -_TINY), (_TINY, math.inf))
_POWERS = ("pow", "__pow__", "float_power")
_DIVISIONS = ("fmod", "remainder", "__mod__", "floor_divide", "__floordiv__", "div", "divide")
# The position of an argument, and the ranges of it in which the function gives no NaN.
_DEFINED_ON: dict[str, tuple[int, tuple[ValueRange, ...]]] = {
    **dict.fromkeys(("asin", "acos", "atanh", "erfinv"), (0, ((-1.0, 1.0),))),
    **dict.fromkeys(("arcsin", "arccos", "arctanh"), (0, ((-1.0, 1.0),))),
    **dict.fromkeys(("acosh", "arccosh"), (0, ((1.0, math.inf),))),
    **dict.fromkeys(("logit", "ndtri"), (0, ((0.0, 1.0),))),
    **dict.fromkeys(("lgamma", "gammaln", "digamma", "psi"), (0, _NOT_NEGATIVE)),
    **dict.fromkeys(("log", "log2", "log10", "sqrt", "rsqrt", "entr"), (0, _NOT_NEGATIVE)),
    **dict.fromkeys(_POWERS, (0, _NOT_NEGATIVE)),
    **dict.fromkeys(_DIVISIONS, (1, _NOT_ZERO)),
    "log1p": (0, ((-1.0, math.inf),)),
    "xlogy": (1, _NOT_NEGATIVE),
    "xlog1py": (1, ((-1.0, math.inf),)),
}


def range_of(name: str, args: Sequence[Any]) -> ValueRange:
    """The lowest and highest result of a call."""
    if name in ("__getitem__", "index_select") and args and not isinstance(args[0], Tracer):
        return args[0].min().item(), args[0].max().item()
    return _RANGES.get(name, ANY_VALUE)


def restricted_argument(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Tracer, tuple[ValueRange, ...]] | None:
    """The traced argument that can make a call give NaN, with the ranges in which it does not."""
    name = name.removeprefix("special_")
    if name not in _DEFINED_ON:
        return None
    position, ranges = _DEFINED_ON[name]
    named = (kwargs[key] for key in ("input", "other", "exponent", "eps") if key in kwargs)
    given = [each for each in (*args, *named) if each is not None]
    if name == "logit" and len(given) > 1:  # With an `eps`, it clamps its input.
        return None
    if name in _POWERS and _is_whole(given[1]):
        return None
    return (given[position], ranges) if type(given[position]) is Tracer else None


def _is_whole(exponent: Tensor | float) -> bool:
    if isinstance(exponent, Tracer):
        return not exponent.is_floating_point()
    return bool((torch.as_tensor(exponent) % 1 == 0).all())
