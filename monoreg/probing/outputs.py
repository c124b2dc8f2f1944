"""Finds the constrained outputs in whatever a model returns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monoreg.errors import InputError, suggest
from monoreg.spec.shapes import Output


def select(raw: Any, outputs: Sequence[Output], count: int) -> Tensor:
    """The (count, outputs) scores in what the model returned for `count` points."""
    if isinstance(raw, tuple | list | Mapping):
        parts = [_columns(_entry(raw, output), count) for output in outputs]
        return torch.cat([_pick(part, [None]) for part in parts], 1)
    return _pick(_columns(raw, count), outputs)


def _entry(raw: Any, output: Output) -> Any:
    known = list(raw) if isinstance(raw, Mapping) else list(range(len(raw)))
    if output is None:
        raise InputError(
            f"The model returns a {type(raw).__name__}. Say which entry is constrained: "
            f"{{{known[0]!r}: constraints}}."
        )
    if output not in known:
        raise InputError(f"The model has no output {output!r}. {suggest(output, known)}")
    return raw[output]


def _columns(raw: Any, count: int) -> Tensor:
    if not isinstance(raw, Tensor):
        array = np.asarray(raw)
        if array.dtype.kind not in "fiub":
            raise InputError(
                f"The model returns {array.ravel()[:1].tolist()}, not numbers. "
                "Check scores or probabilities, not labels."
            )
        raw = torch.tensor(array.copy(), device="cpu")
    if raw.ndim == 2 and raw.shape[0] == count and raw.is_floating_point():
        return raw
    if count > 1 and raw.shape[:1] != (count,):
        raise InputError(
            f"The model returned shape {tuple(raw.shape)} for {count} rows. "
            "It must return one score, or one row of scores, for each."
        )
    return (raw if raw.is_floating_point() else raw.cpu().double()).reshape(count, -1)


def _pick(table: Tensor, outputs: Sequence[Output]) -> Tensor:
    width = table.shape[1]
    if list(outputs) == [None]:
        if width != 1:
            raise InputError(
                f"The model has {width} outputs. Say which are constrained, as in "
                "{0: constraints}, or pass a transform that returns one score a row."
            )
        return table
    for output in outputs:
        if not isinstance(output, int | np.integer) or not 0 <= output < width:
            raise InputError(f"The model has no output {output!r}: they run from 0 to {width - 1}.")
    return table[:, list(outputs)]
