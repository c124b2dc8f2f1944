"""A training batch, divided into the part that the domain describes and the part that rides along.

Token ids, masks and images often change shape from batch to batch, and have no useful range. No
constraint touches them, so a penalty has no reason to vary them: each sampled point takes them as
they are from one row of the batch. Point j always belongs to row j modulo the number of rows, which
keeps these keys, the discrete keys and the model's further arguments in step with each other.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monoreg.spec.claims import Claims
from monoreg.spec.domain import Domain
from monoreg.spec.layout import Entry
from monoreg.torch_private import tree_map


class Batch:
    """One batch, as a penalty or a sampler needs it.

    Args:
        constrained_keys: keys that must have the domain's shape.

    Attributes:
        rows: the batch as flat rows of the domain, detached.
        carried: the keys of a dict that the domain lacks, or has with another shape.
    """

    def __init__(self, x: Any, domain: Domain, constrained_keys: Collection[str] = ()) -> None:
        self.domain = domain
        described, self.carried = _divided(x, domain, constrained_keys)
        self.rows = domain.rows(described, "the batch", check_values=False).detach()
        self.described = described
        self._is_checked = False
        if self.rows.is_cpu:
            self.check()

    def check(self) -> None:
        """Refuses a batch that holds NaN or an infinite value."""
        if not self._is_checked:
            if not math.isfinite(self.rows.sum().item()):  # The sum alone is far quicker.
                self.domain.rows(self.rows, "the batch")
            self._is_checked = True

    def read(self, *counts: Tensor) -> list[int]:
        """The values of some integer scalars. The same wait for the device serves `check` too."""
        if self._is_checked:
            return list(map(int, counts)) if self.rows.is_cpu else torch.stack(counts).tolist()
        is_finite, *values = torch.stack([self.rows.sum().isfinite().long(), *counts]).tolist()
        if not is_finite:
            self.check()  # It passes if only the sum overflowed.
        self._is_checked = True
        return values


def constrained_columns(claims: Claims) -> list[int]:
    """The flat columns that any constraint moves or restricts."""
    domain = claims.domain
    features = [claim.feature for claim in claims.stated]
    for shape in claims.shapes:
        features += [*shape.features, *(feature for feature, _ in shape.where)]
    return sorted({column for feature in features for column in domain.columns(feature)})


def constrained_keys(claims: Claims) -> frozenset[str]:
    """The keys of a dict that hold `constrained_columns`."""
    layout = claims.domain.layout
    if layout is None:
        return frozenset()
    keys = (layout.entry(column).key for column in constrained_columns(claims))
    return frozenset(key for key in keys if key is not None)


def discrete_keys(domain: Domain) -> list[Entry]:
    """The tensors of a dict in which every entry is discrete, such as ids and masks."""
    if domain.layout is None or not domain.layout.is_dict:
        return []
    return [
        entry
        for entry in domain.layout.entries
        if all(column in domain.discrete for column in range(entry.start, entry.stop))
    ]


def rows_of_points(points: int, rows: Tensor) -> Tensor:
    """The row of the batch that each point belongs to."""
    return torch.arange(points, device=rows.device) % len(rows)


def take_rows(values: Any, rows: Tensor, batch_size: int) -> Any:
    """`values` with the given rows of each tensor, array or list that has `batch_size` of them."""

    def is_list_of_rows(value: Any) -> bool:
        is_list = isinstance(value, list) and len(value) == batch_size
        return is_list and not any(isinstance(each, Tensor) for each in value)

    def take(value: Any) -> Any:
        if is_list_of_rows(value):
            return [value[row] for row in rows.tolist()]
        if not isinstance(value, Tensor | np.ndarray) or value.shape[:1] != (batch_size,):
            return value
        if isinstance(value, Tensor):
            return value.detach().index_select(0, rows.to(value.device))
        return value[rows.cpu().numpy()]

    return tree_map(take, values, is_leaf=is_list_of_rows)


def _divided(
    x: Any, domain: Domain, constrained_keys: Collection[str]
) -> tuple[Any, dict[str, Any]]:
    """`x` in the domain's structure, and the carried keys.

    Where the domain has a carried key, the first result holds a placeholder of the domain's shape.
    """
    if domain.layout is None or not (domain.layout.is_dict and isinstance(x, Mapping)):
        return x, {}
    described = {key: x[key] for key in x if key in domain.layout.keys}
    carried = {key: x[key] for key in x if key not in described}
    for entry in domain.layout.entries:
        if entry.key is None or entry.key in constrained_keys:
            continue
        value = described.get(entry.key)
        if isinstance(value, Tensor) and _has_other_length(value, entry):
            carried[entry.key] = value
            described[entry.key] = value.new_zeros(len(value), *entry.shape)
    return described, carried


def _has_other_length(value: Tensor, entry: Entry) -> bool:
    """A tensor with another number of axes is a mistake, which `Domain.rows` names."""
    return value.ndim == 1 + len(entry.shape) and value.shape[1:] != entry.shape
