"""The box of inputs on which a model must be monotone."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monoreg.errors import InputError, suggest

Feature = int | str


class Domain:
    """The box `low <= x <= high`, in the units that the model takes.

    `discrete` maps a column to the only values that it holds, such as embedding indices.
    Bounds and levels are kept as float64 tensors on the CPU.
    """

    def __init__(
        self,
        low: Any,
        high: Any,
        *,
        names: Iterable[str] | None = None,
        discrete: Mapping[Any, Any] | None = None,
    ) -> None:
        self.low, self.high = _vector(low), _vector(high)
        self.names = None if names is None else tuple(names)
        self._check_box()
        self.discrete = {
            self.index(feature): self._levels(self.index(feature), levels)
            for feature, levels in (discrete or {}).items()
        }

    @classmethod
    def from_data(cls, x: Any, *, discrete: Mapping[Any, Any] | None = None) -> "Domain":
        """The smallest box around the rows and the discrete levels. A DataFrame gives names."""
        names = [str(name) for name in x.columns] if hasattr(x, "columns") else None
        rows = _tensor(x).detach()
        _check_rows(rows, names, "the data")
        box = cls(rows.amin(0), rows.amax(0), names=names)
        for feature, levels in (discrete or {}).items():
            column = box.index(feature)
            values = torch.cat([_vector(levels), box.low[column, None], box.high[column, None]])
            box.low[column], box.high[column] = values.min(), values.max()
        return cls(box.low, box.high, names=names, discrete=discrete)

    @property
    def span(self) -> Tensor:
        """`high - low`, which is 0 for a constant column."""
        return self.high - self.low

    def index(self, feature: Feature) -> int:
        """The position of a feature given by position or by name."""
        if not isinstance(feature, str):
            if 0 <= feature < len(self):
                return int(feature)
            raise InputError(f"Unknown feature {feature}: positions run from 0 to {len(self) - 1}.")
        if self.names is None:
            raise InputError(
                f"Unknown feature {feature!r}: the domain has no names. "
                "Give a position, or build the domain from a DataFrame."
            )
        if feature not in self.names:
            raise InputError(f"Unknown feature {feature!r}. {suggest(feature, self.names)}")
        return self.names.index(feature)

    def feature(self, position: int) -> Feature:
        """A column's name, or else its position."""
        return position if self.names is None else self.names[position]

    def varies(self, position: int) -> bool:
        """Whether a column can take two values."""
        if position in self.discrete:
            return len(self.discrete[position]) > 1
        return bool(self.low[position] < self.high[position])

    def label(self, position: int) -> str:
        """A column as messages show it: its quoted name, or else its position."""
        return _label(self.names, position)

    def rows(self, x: Any, what: str = "the points") -> Tensor:
        """`x` as a finite (rows, features) tensor. A DataFrame's columns are taken by name."""
        if self.names is not None and hasattr(x, "columns"):
            x = x.rename(columns=str)
            if missing := [name for name in self.names if name not in x.columns]:
                raise InputError(f"Column {missing[0]!r} is missing from {what}. Add it.")
            x = x[list(self.names)]
        rows = _tensor(x)
        if rows.ndim == 2 and rows.shape[1] != len(self):
            raise InputError(
                f"The domain has {len(self)} features, but there are {rows.shape[1]} in {what}."
            )
        _check_rows(rows, self.names, what)
        return rows

    def uniform(
        self, n: int, generator: torch.Generator | None = None, *, like: Tensor | None = None
    ) -> Tensor:
        """`n` uniform points, with the dtype and device of `like`. Levels are equally likely."""
        like = torch.empty(0) if like is None else like
        source = like.device if generator is None else generator.device
        unit = torch.rand(n, len(self), generator=generator, dtype=like.dtype, device=source).to(
            like
        )
        points = torch.lerp(self.low.to(like), self.high.to(like), unit)
        for column, levels in self.discrete.items():
            pick = (unit[:, column] * len(levels)).long().clamp(max=len(levels) - 1)
            points[:, column] = levels.to(like)[pick]
        return points

    def edgy(self, n: int, generator: torch.Generator | None = None, *, like: Tensor) -> Tensor:
        """`n` points that lie on anything from no face of the box to all of them, at a corner."""
        inside = self.uniform(n, generator, like=like)
        source = like.device if generator is None else generator.device
        draws = torch.rand(n, 2 + 2 * len(self), generator=generator, device=source).to(like.device)
        pushed, upper = draws[:, 2:].chunk(2, 1)
        ends = torch.where(upper < draws[:, :1], self.high.to(like), self.low.to(like))
        return self.snap(torch.where(pushed < 1.5 * draws[:, 1:2], ends, inside))

    def clip(self, x: Tensor) -> Tensor:
        """The nearest points of the domain."""
        return self.snap(x.clamp(self.low.to(x), self.high.to(x)))

    def snap(self, x: Tensor) -> Tensor:
        """`x` with each discrete column moved to its nearest level."""
        x = x.clone() if self.discrete else x
        for column in self.discrete:
            x[:, column] = self.nearest(column, x[:, column])
        return x

    def nearest(self, position: int, values: Tensor) -> Tensor:
        """The nearest values that one column can take."""
        if position not in self.discrete:
            return values.clamp(self.low[position].to(values), self.high[position].to(values))
        levels = self.discrete[position].to(values)
        return levels[torch.bucketize(values.contiguous(), (levels[:-1] + levels[1:]) / 2)]

    def contains(self, x: Tensor) -> Tensor:
        """Whether each row lies in the box."""
        return ((x >= self.low.to(x)) & (x <= self.high.to(x))).all(1)

    def __len__(self) -> int:
        return len(self.low)

    def __repr__(self) -> str:
        return f"Domain({len(self)} features, {len(self.discrete)} discrete)"

    def _check_box(self) -> None:
        if self.low.ndim != 1 or self.low.shape != self.high.shape or not len(self.low):
            raise InputError(
                "low and high need one number for each feature, but have shapes "
                f"{tuple(self.low.shape)} and {tuple(self.high.shape)}."
            )
        if self.names is not None and not len(self.names) == len(set(self.names)) == len(self):
            raise InputError(f"Give {len(self)} different names, one for each feature.")
        for column, (low, high) in enumerate(
            zip(self.low.tolist(), self.high.tolist(), strict=True)
        ):
            if not np.isfinite([low, high]).all():
                raise InputError(
                    f"Feature {self.label(column)} runs from {low} to {high}. "
                    "Give finite bounds, with no NaN."
                )
            if low > high:
                raise InputError(
                    f"Feature {self.label(column)} has low {low:g} above high {high:g}. Swap them."
                )

    def _levels(self, column: int, given: Any) -> Tensor:
        levels = _vector(given).unique()
        if (
            not len(levels)
            or not ((levels >= self.low[column]) & (levels <= self.high[column])).all()
        ):
            raise InputError(
                f"Discrete feature {self.label(column)} needs a list of levels between its low "
                f"{self.low[column]:g} and high {self.high[column]:g}, but has {given!r}."
            )
        return levels


def _tensor(values: Any) -> Tensor:
    if not isinstance(values, Tensor):
        try:
            array = np.asarray(values)
            values = torch.tensor(array.astype(np.float32 if array.dtype == "f4" else np.float64))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Expected numbers only ({error}). Encode text columns first."
            ) from None
    return values if values.is_floating_point() else values.to(torch.get_default_dtype())


def _vector(values: Any) -> Tensor:
    return torch.atleast_1d(_tensor(values).detach().to("cpu", torch.float64, copy=True))


def _label(names: Iterable[str] | None, position: int) -> str:
    return str(position) if names is None else repr(list(names)[position])


def _check_rows(rows: Tensor, names: Iterable[str] | None, what: str) -> None:
    if rows.ndim != 2 or not rows.numel():
        raise InputError(
            f"Expected {what} as (rows, features) with at least one row, not {tuple(rows.shape)}."
        )
    if not rows.sum().isfinite() and not rows.isfinite().all():  # The sum is far quicker.
        row, column = (~rows.isfinite()).nonzero()[0].tolist()
        value = "NaN" if rows[row, column].isnan() else "an infinite value"
        raise InputError(
            f"There is {value} in {what}, at row {row}, feature {_label(names, column)}. "
            "Fill it in or drop the row."
        )
