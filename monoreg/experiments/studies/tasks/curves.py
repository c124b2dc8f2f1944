"""Response curves of a task's model: the output as one constrained input moves."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from monoreg.spec.constraints import ALONG_ONE, DIRECTIONS, Constraints
from monoreg.spec.domain import Domain
from monoreg.training.batches import map_tensors

_MOST_CURVES = 8  # With several outputs there is one for each output and feature.
_POINTS = 40


def response_curves(
    outputs_of: Callable[[Any], Tensor],
    constraints: Mapping[int, list[Constraints]],
    domain: Domain,
    x: Any,
    several_outputs: bool,
) -> dict[str, Any]:
    """The details "curves" and "not_drawn" of a run, for the rows `x`.

    A feature with an entry for each step of a sequence is moved at its last step.
    """
    wanted: dict[tuple[int, int], set[str]] = {}
    for output, column, shape in _constrained_columns(constraints, domain):
        wanted.setdefault((output, column), set()).add(shape)
    names = {
        (output, column): str(domain.feature(column))
        + (f", output {output}" if several_outputs else "")
        for output, column in wanted
    }
    curves = []
    for (output, column), shapes in islice(wanted.items(), _MOST_CURVES):
        grid = torch.linspace(float(domain.low[column]), float(domain.high[column]), _POINTS)
        grid = domain.nearest(column, grid).unique()
        responses = [outputs_of(_with_value(x, domain, column, at))[:, output] for at in grid]
        curves.append(
            {
                "feature": names[output, column],
                "direction": sum(DIRECTIONS.get(shape, 0) for shape in shapes),
                "shape": max(shapes - DIRECTIONS.keys(), default=None),
                "x": grid.tolist(),
                "y": torch.stack(responses, dim=1).tolist(),
            }
        )
    return {"curves": curves, "not_drawn": list(names.values())[_MOST_CURVES:]}


def _constrained_columns(
    constraints: Mapping[int, list[Constraints]], domain: Domain
) -> Iterator[tuple[int, int, str]]:
    """The output, the column and the shape of each constraint that holds on the whole domain."""
    for output, parts in constraints.items():
        for part in (each for each in parts if not each.where):
            for shape in ALONG_ONE:
                for feature in getattr(part, shape):
                    yield output, domain.columns(feature)[-1], shape


def _with_value(x: Any, domain: Domain, column: int, value: Tensor) -> Any:
    moved = map_tensors(lambda tensor: tensor.clone(memory_format=torch.contiguous_format), x)
    tensor = moved
    if domain.layout:
        entry = domain.layout.entry(column)
        tensor, column = moved if entry.key is None else moved[entry.key], column - entry.start
    tensor.view(len(tensor), -1)[:, column] = value
    return moved
