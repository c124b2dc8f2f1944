"""Fused CPU forms of the look-ups and projections, compiled by numba on first use.

A kernel writes into arrays that it is given. Each row on the first axis is independent of the
others, and the batch is the last axis, so that the inner loops become vector instructions.
"""

from monoreg.layers.kernels.calibrator import piecewise_linear, piecewise_linear_backward
from monoreg.layers.kernels.isotonic import project_chains, project_inequalities, project_order
from monoreg.layers.kernels.multilinear import multilinear, multilinear_backward
from monoreg.layers.kernels.row import linear_row, multilinear_row, piecewise_linear_row
from monoreg.layers.kernels.simplex import simplex, simplex_backward

__all__ = [
    "linear_row",
    "multilinear",
    "multilinear_backward",
    "multilinear_row",
    "piecewise_linear",
    "piecewise_linear_backward",
    "piecewise_linear_row",
    "project_chains",
    "project_inequalities",
    "project_order",
    "simplex",
    "simplex_backward",
]
