"""Makes a LightGBM booster that grew without constraints keep them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from monoreg.checks.provers.trees.cells import feature_cells
from monoreg.frontends.boosters.lightgbm import booster_part
from monoreg.ir.features import Features
from monoreg.repairing.trees.leaves import with_new_leaves
from monoreg.repairing.trees.requirements import Requirement


def repaired_booster(booster: Any, directions: Sequence[int], rows: Tensor, seed: int) -> Any:
    """A copy with the same splits, whose scores on `rows` stay near those of `booster`.

    Args:
        directions: 1, -1 or 0 for each input. They then hold for any inputs at all.
    """
    part = replace(booster_part(booster, Features([], np.asarray)), source=booster)
    splits = part.ensemble.splits
    cells = feature_cells(part.ensemble, {feature: feature for feature in splits})
    requirements = [
        Requirement(cells, feature, np.array([float(directions[feature])]))
        for feature in splits
        if directions[feature]
    ]
    if not requirements:
        return booster
    in_float64 = partial(np.asarray, dtype=np.float64)  # for the sampled rows alone
    return with_new_leaves(part, requirements, in_float64, rows.numpy(), seed)
