"""Turns constraints on a model's raw columns into what each of its ensembles must keep."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from monoreg.checks.provers.trees.cells import Cells, feature_cells
from monoreg.checks.tables.provers.trees import column_cells
from monoreg.checks.tables.subject import Direction, Subject
from monoreg.errors import InputError
from monoreg.ir.model import TableModel
from monoreg.ir.parts import TreePart
from monoreg.spec.constraints import DIRECTIONS
from monoreg.spec.shapes import feature_name


class Requirement(NamedTuple):
    """An ensemble's `scores @ weights` must not fall from one cell of `column` to the next."""

    cells: Cells
    column: int
    weights: np.ndarray


def requirements_of(subject: Subject, description: TableModel) -> dict[TreePart, list[Requirement]]:
    """What each ensemble must keep, so that the whole model keeps its directions."""
    for shape in subject.claims.shapes:
        if shape.kind not in DIRECTIONS:
            raise InputError(
                "Another library's model is repaired for increasing and decreasing alone, and the "
                f"constraints ask for {shape.kind} too. Leave that out, or fit a model that keeps "
                "it by construction."
            )
    found: dict[TreePart, list[Requirement]] = defaultdict(list)
    for direction in subject.directions():
        for part, weights in description.requirements(direction.output):
            if isinstance(part, TreePart):
                found[part] += _of_one_part(subject, part, direction, direction.sign * weights)
    return {part: requirements for part, requirements in found.items() if requirements}


def _of_one_part(
    subject: Subject, part: TreePart, direction: Direction, weights: np.ndarray
) -> list[Requirement]:
    """The rows are only a sample, so unless the caller has set a domain this covers any input."""
    ensemble, features = part.ensemble, subject.piecewise(part.features, direction.domain)
    tested = [k for k in features.of_column(direction.position) if k in ensemble.splits]
    for index in tested:
        if features.source(index) is None:
            name = feature_name(subject.domain.features[direction.position])
            raise InputError(
                f"The trees cannot be repaired along {name}, since it reaches them through "
                f"{part.features[index].step}, which is not understood. Let the column go around "
                "that step, and fit again."
            )
    if not tested:
        return []
    # A category, or a number that marks a missing cell, has no order beyond the given values.
    has_categories = any(ensemble.categorical[ensemble.splits[k]].any() for k in tested)
    has_marks = np.isfinite(ensemble.as_missing[:, tested]).any()
    is_limited = direction.domain.is_stated or direction.domain is not subject.domain
    signs = features.directions(direction.position)
    if signs is None or has_categories or has_marks or is_limited:
        return [Requirement(column_cells(ensemble, features), direction.position, weights)]
    cells = feature_cells(ensemble, {feature: feature for feature in ensemble.splits})
    return [Requirement(cells, k, signs[k] * weights) for k in tested if k in signs]
