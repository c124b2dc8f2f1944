"""Euclidean projections onto chains, partial orders and other linear inequalities."""

from monoreg.layers.projections.chains import project_chains, project_valleys
from monoreg.layers.projections.grids import project_grid
from monoreg.layers.projections.inequalities import project_order

__all__ = ["project_chains", "project_grid", "project_order", "project_valleys"]
