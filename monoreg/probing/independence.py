"""Tests that a row's output does not depend on the other rows of its batch.

A recurrent layer without `batch_first=True` runs along the batch. Such a model is no function of a
row, so no statement about pairs of rows can hold for it.
"""

from functools import partial

import torch
from torch import Tensor

from monoreg.probing.probe import Probe

# Kernels sum in an order that depends on the batch's size, so equal rows may differ by rounding.
_FEW_ULPS = 2
# In float64, a change counts above the first share of the typical output, as the model may still
# do a step in float32. Beside huge outputs, it counts above the second share of the row's own.
_OF_TYPICAL, _OF_OWN, _ROUNDING_IN_FLOAT64 = 1e-6, 1e-4, 1e-10
_ULPS_OF_A_DEEP_MODEL = 256
_LARGEST_ALLOWANCE = 2.0**-5  # Four units in the last place of bfloat16, or of an 8-bit integer.


def mixes_rows(probe: Probe, points: Tensor) -> bool:
    """Whether some of the points get another score in another place, or beside other rows."""
    points = probe.paired(points)
    scores, changes = _scores_and_changes(probe, points)
    unit = torch.finfo(scores.dtype).eps
    if (changes <= _FEW_ULPS * unit * scores.abs()).all():
        return False
    if (widened := probe.precisely(partial(_scores_and_changes, probe), points)) is not None:
        scores, changes = widened
    # The median keeps a few huge outputs, as behind a log link, from hiding the other rows.
    own, typical = scores.abs(), scores.abs().median(0).values
    if scores.dtype == torch.float64:
        limits = (_OF_TYPICAL * (own + typical)).minimum(_OF_OWN * own)
        limits = limits.maximum(_ROUNDING_IN_FLOAT64 * typical)
    else:
        limits = _rounding_allowance(probe, unit) * (own + typical)
    return bool((changes > limits).any())


def _scores_and_changes(probe: Probe, points: Tensor) -> Tensor:
    """(2, points, outputs): the scores, and how far each moves in other batches."""
    scores, count = probe(points).nan_to_num(0, 0, 0), len(points)
    places = torch.arange(count, device=points.device)
    # Reversing shows what depends on the order, and the small batches what depends on the company.
    changes = torch.zeros_like(scores)
    for batch in (places.flip(0), places[1::3], places[-1:]):
        change = (probe(points[batch]).nan_to_num(0, 0, 0) - scores[batch]).abs()
        changes[batch] = changes[batch].maximum(change)
    return torch.stack([scores, changes])


def _rounding_allowance(probe: Probe, unit: float) -> float:
    """For a model that cannot run in float64: by the coarsest arithmetic that it holds."""
    if any(".quantized" in type(module).__module__ for module in probe.modules):
        return _LARGEST_ALLOWANCE
    floats = [weight.dtype for weight in probe.parameters if weight.is_floating_point()]
    coarsest = max([unit, *(torch.finfo(dtype).eps for dtype in floats)])
    return min(_ULPS_OF_A_DEEP_MODEL * coarsest, _LARGEST_ALLOWANCE)
