"""Reads the limits of a domain from a user's bounds or rows, and checks them."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monoreg.errors import InputError
from monoreg.spec.layout import Feature, Layout, as_floats

_LARGEST_ID = 2**53  # Up to here, float64 holds every whole number.


def vector(values: Any) -> Tensor:
    """A float64 copy on the CPU, with at least one axis."""
    if isinstance(values, Tensor):
        values = values.detach().cpu().double()
    return torch.atleast_1d(as_floats(values).to(torch.float64, copy=True))


def flat_bounds(low: Any, high: Any) -> tuple[Tensor, Tensor, Layout | None]:
    """Both bounds as vectors, and the layout of an input that has their structure."""
    if isinstance(low, Mapping) and isinstance(high, Mapping):
        batches = [{key: _one_row(each) for key, each in side.items()} for side in (low, high)]
        layout = Layout.of(batches[0], "low")
        assert layout is not None
        low, high = (layout.flatten(b, "the bounds", _LARGEST_ID)[0].detach() for b in batches)
        return low, high, layout
    low, high = vector(low), vector(high)
    if low.shape != high.shape or not low.numel():
        raise InputError(
            "low and high need one number for each feature, but have shapes "
            f"{tuple(low.shape)} and {tuple(high.shape)}."
        )
    return low.flatten(), high.flatten(), Layout.of(low[None], "low")


def bounds_of_data(x: Any) -> dict[str, Any]:
    """The arguments of the smallest `Domain` that holds the rows of `x`."""
    names = [str(name) for name in x.columns] if hasattr(x, "columns") else None
    layout = Layout.of(x, "the data")
    if layout is None:
        rows, discrete = as_floats(x).detach().cpu(), _boolean_columns(x)
        feature: Callable[[int], Feature] = int if names is None else names.__getitem__
    else:
        on_cpu = {key: _on_cpu(value) for key, value in x.items()} if layout.is_dict else _on_cpu(x)
        rows, feature = layout.flatten(on_cpu, "the data", _LARGEST_ID), layout.feature
        discrete = [c for e in layout.entries if e.is_id for c in range(e.start, e.stop)]
    check_rows(rows, feature, "the data")
    levels = {feature(column): rows[:, column].unique() for column in discrete}
    for name, values in levels.items():
        if values.abs().max() >= _LARGEST_ID:
            raise InputError(
                f"Feature {name!r} has ids of 2**53 or more. Number them from 0, or pass them to "
                "the model as a further argument."
            )
    low, high = rows.amin(0), rows.amax(0)
    kinds = [str(dtype).lower() for dtype in x.dtypes] if names else []
    integers = [c for c, kind in enumerate(kinds) if re.match(r"u?int\d", kind)]
    box = {"low": low, "high": high, "names": names, "layout": layout}
    return box | {"discrete": levels, "integers": integers}


def check_rows(
    rows: Tensor, feature: Callable[[int], Feature], what: str, *, check_values: bool = True
) -> None:
    """Refuses anything but a table of finite numbers with at least one row."""
    if rows.ndim != 2 or not rows.numel():
        raise InputError(
            f"Expected {what} as (rows, features) with at least one row, not {tuple(rows.shape)}."
        )
    # The sum is far quicker than a test of each value.
    if check_values and not rows.sum().isfinite() and not rows.isfinite().all():
        row, column = (~rows.isfinite()).nonzero()[0].tolist()
        value = "NaN" if rows[row, column].isnan() else "an infinite value"
        raise InputError(
            f"There is {value} in {what}, at row {row}, feature {feature(column)!r}. "
            "Fill it in or drop the row."
        )


def _one_row(bound: Any) -> Tensor:
    """A bound as a batch of one. Only a tensor or array of integers stands for ids."""
    if isinstance(bound, Tensor | np.ndarray | np.generic):
        return torch.as_tensor(bound, device="cpu")[None]
    return as_floats(bound).cpu()[None]


def _on_cpu(value: Any) -> Any:
    return value.detach().cpu() if isinstance(value, Tensor) else value


def _boolean_columns(x: Any) -> list[int]:
    if hasattr(x, "columns"):
        return [c for c, dtype in enumerate(x.dtypes) if str(dtype).lower().startswith("bool")]
    return list(range(x.shape[-1])) if str(getattr(x, "dtype", "")).endswith("bool") else []
