"""Fused CPU forms of the default model's training step, compiled by numba on first use.

They work on float32, in blocks of `BLOCK` rows that stay in the processor's cache from the first
layer to the last. The torch forms beside this package define what they compute.
"""

from numba.extending import is_jitted

from monoreg.models.steered.kernels.features import encode
from monoreg.models.steered.kernels.members import BLOCK, backward, forward, saved_units
from monoreg.models.steered.kernels.optimizer import adam_step, orthogonal_step
from monoreg.models.steered.kernels.products import PADDING

ARE_COMPILED = is_jitted(forward)  # NUMBA_DISABLE_JIT leaves Python functions, which cannot run.

__all__ = [
    "ARE_COMPILED",
    "BLOCK",
    "PADDING",
    "adam_step",
    "backward",
    "encode",
    "forward",
    "orthogonal_step",
    "saved_units",
]
