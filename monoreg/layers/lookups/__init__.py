"""The three look-ups. The batch is the last axis, and the units are the first."""

from monoreg.layers.lookups import definitions
from monoreg.layers.lookups.batched import BatchedMultilinear, BatchedPiecewiseLinear
from monoreg.layers.lookups.dispatch import Fused, LookUp

piecewise_linear = LookUp(
    definitions.piecewise_linear, Fused("piecewise_linear"), BatchedPiecewiseLinear()
)
multilinear = LookUp(definitions.multilinear, Fused("multilinear"), BatchedMultilinear())
simplex = LookUp(definitions.simplex, Fused("simplex"))
