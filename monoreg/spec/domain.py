"""The box of inputs on which a model must be monotone."""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from monoreg.errors import InputError, suggest
from monoreg.spec.layout import Feature, Layout, as_floats
from monoreg.spec.limits import bounds_of_data, check_rows, flat_bounds, vector

Range = tuple[float | None, float | None]

_MOST_IDS = 10**8


class _Limits(NamedTuple):
    low: Tensor
    high: Tensor
    levels: dict[int, Tensor]


class Domain:
    """The box `low <= x <= high`, in the units that the model takes.

    `low` and `high` have the structure of one row: a vector, a tensor of any rank, or a dict of
    tensors. They are kept flat, as float64 on the CPU, and the methods work on flat rows: `rows`
    and `unflatten` convert. `discrete` maps a feature to the only values that it holds, such as
    embedding indices. In a dict, integer and boolean tensors are ids, which are discrete.
    The features in `integers` are continuous, but are whole numbers in any counterexample.

    >>> import torch
    >>> x = {"price": torch.rand(8, 1), "history": torch.rand(8, 12, 3), "item": torch.arange(8)}
    >>> domain = Domain.from_data(x)
    >>> domain
    Domain(38 features, 1 discrete)
    >>> domain.unflatten(domain.uniform(5))["history"].shape
    torch.Size([5, 12, 3])
    """

    def __init__(
        self,
        low: Any,
        high: Any,
        *,
        names: Iterable[str] | None = None,
        discrete: Mapping[Any, Any] | None = None,
        integers: Iterable[Feature] = (),
        layout: Layout | None = None,
    ) -> None:
        self.low, self.high, found = flat_bounds(low, high)
        self.layout = layout or found
        self.names = None if names is None else tuple(names)
        self._check_box()
        self._on_devices: dict[tuple[torch.device, torch.dtype], _Limits] = {}
        self.integers = [column for feature in integers for column in self.columns(feature)]
        entries = self.layout.entries if self.layout else ()
        self.ids = tuple(c for e in entries if e.is_id for c in range(e.start, e.stop))
        self.largest_id = max((max(-self.low[c], self.high[c]).item() for c in self.ids), default=0)
        self.discrete = {
            column: self._levels(column, levels)
            for feature, levels in (discrete or {}).items()
            for column in self.columns(feature)
        }
        for column in sorted(set(self.ids) - set(self.discrete)):
            if self.span[column] > _MOST_IDS:
                raise InputError(
                    f"Feature {self.label(column)} spans {self.span[column]:.0f} ids. "
                    "List those in use under `discrete`, or use Domain.from_data."
                )
            steps = torch.arange(int(self.span[column]) + 1, device="cpu")
            self.discrete[column] = self.low[column] + steps

    @classmethod
    def from_data(cls, x: Any, *, discrete: Mapping[Any, Any] | None = None) -> "Domain":
        """The smallest box around the rows and the discrete levels. A DataFrame gives names.

        Boolean columns, and the ids of a dict, keep to the values that they have in `x`. A
        DataFrame's integer columns become `integers`.
        """
        box = cls(**bounds_of_data(x))
        low, high = box.low, box.high
        levels = {box.feature(column): each for column, each in box.discrete.items()}
        for feature, given in (discrete or {}).items():
            for column in box.columns(feature):
                values = torch.cat([vector(given), low[column, None], high[column, None]])
                low[column], high[column] = values.min(), values.max()
                levels[box.feature(column)] = given
        kinds: dict[str, Any] = {"discrete": levels, "integers": box.integers}
        return cls(low, high, names=box.names, layout=box.layout, **kinds)

    def to_dict(self) -> dict[str, Any]:
        """The domain as numbers, strings and lists."""
        return {
            "low": self.low.tolist(),
            "high": self.high.tolist(),
            "names": self.names and list(self.names),
            "discrete": [[column, levels.tolist()] for column, levels in self.discrete.items()],
            "integers": list(self.integers),
            "layout": self.layout and self.layout.to_list(),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Domain":
        """The inverse of `to_dict`."""
        layout = Layout.from_list(data["layout"]) if data.get("layout") else None
        feature: Callable[[int], Feature] = layout.feature if layout else int
        return cls(
            data["low"],
            data["high"],
            names=data["names"],
            discrete={feature(column): each for column, each in dict(data["discrete"]).items()},
            integers=map(feature, data.get("integers", ())),
            layout=layout,
        )

    @property
    def span(self) -> Tensor:
        """`high - low`, which is 0 for a constant column."""
        return self.high - self.low

    def limits(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """`low` and `high` in the dtype and on the device of `like`. Do not write to them."""
        if like.is_cpu:
            return self.low.to(like), self.high.to(like)
        return self._on_device(like)[:2]

    def levels(self, position: int, like: Tensor) -> Tensor:
        """The levels of a discrete column, likewise."""
        if like.is_cpu:
            return self.discrete[position].to(like)
        return self._on_device(like).levels[position]

    def columns(self, feature: Feature) -> tuple[int, ...]:
        """The flat columns of a feature: one in a table, and one a step or pixel otherwise."""
        return self.layout.columns(feature) if self.layout else (self.index(feature),)

    def index(self, feature: Feature) -> int:
        """The flat column of a feature that has only one."""
        if self.layout:
            columns = self.layout.columns(feature)
            if len(columns) > 1:
                raise InputError(f"Feature {feature!r} has {len(columns)} entries. Name one.")
            return columns[0]
        if isinstance(feature, tuple):
            raise InputError(f"Unknown feature {feature}: in a table, give a position or a name.")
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
        """A column's name, its key and indices, or else its position."""
        if self.layout:
            return self.layout.feature(position)
        return position if self.names is None else self.names[position]

    def varies(self, position: int) -> bool:
        """Whether a column can take two values."""
        if position in self.discrete:
            return len(self.discrete[position]) > 1
        return bool(self.low[position] < self.high[position])

    def label(self, position: int) -> str:
        """A column as messages show it: its quoted name, or else its position."""
        return repr(self.feature(position))

    def rows(self, x: Any, what: str = "the points", *, check_values: bool = True) -> Tensor:
        """`x` as a finite (rows, features) tensor. A DataFrame's columns are taken by name.

        Without `check_values` only keys and shapes are checked, so a GPU is not waited for.
        """
        if self.layout and not self.is_flat(x):
            x = self.layout.flatten(x, what, self.largest_id)
        elif isinstance(x, Mapping):
            raise InputError(
                f"The domain is for a table, but there is a dict with the keys {list(x)} in "
                f"{what}. Build the domain from such a dict."
            )
        if self.names is not None and hasattr(x, "columns"):
            x = x.rename(columns=str)
            if missing := [name for name in self.names if name not in x.columns]:
                raise InputError(f"Column {missing[0]!r} is missing from {what}. Add it.")
            x = x[list(self.names)]
        rows = as_floats(x)
        if rows.ndim == 2 and rows.shape[1] != len(self):
            raise InputError(
                f"The domain has {len(self)} features, but there are {rows.shape[1]} in {what}."
            )
        check_rows(rows, self.feature, what, check_values=check_values)
        return rows

    def tensors(self, x: Any) -> list[Tensor]:
        """The tensors that a batch consists of, each in its own dtype."""
        if self.layout and not self.is_flat(x):
            return self.layout.tensors(x)
        return [x if isinstance(x, Tensor) and x.ndim else self.rows(x, "the batch")]

    def is_flat(self, x: Any) -> bool:
        """Whether `x` is a tensor with one column for each of the domain's."""
        return isinstance(x, Tensor) and x.shape[1:] == (len(self),)

    def unflatten(self, rows: Tensor, dtype: torch.dtype | None = None) -> Any:
        """Flat rows in the structure that the model takes, with floats in `dtype`."""
        return self.layout.unflatten(rows, dtype) if self.layout else rows.to(dtype or rows.dtype)

    def within(self, ranges: Mapping[Any, Range]) -> "Domain | None":
        """The part in which each feature lies in its (low, high), or None if there is none."""
        part = copy.copy(self)
        for feature, (low, high) in ranges.items():
            for column in self.columns(feature):
                part.low[column].clamp_(min=-np.inf if low is None else low)
                part.high[column].clamp_(max=np.inf if high is None else high)
        for column, levels in part.discrete.items():
            part.discrete[column] = levels[
                (levels >= part.low[column]) & (levels <= part.high[column])
            ]
        has_levels = all(len(levels) for levels in part.discrete.values())
        return part if has_levels and (part.low <= part.high).all() else None

    def with_column_at(self, position: int, value: float) -> "Domain":
        """A copy in which one column has a single value, which may lie outside this domain."""
        face = copy.copy(self)
        face.low[position] = face.high[position] = value
        face.discrete.pop(position, None)
        face.integers = [column for column in face.integers if column != position]
        return face

    def uniform(
        self, n: int, generator: torch.Generator | None = None, *, like: Tensor | None = None
    ) -> Tensor:
        """`n` uniform points, with the dtype and device of `like`. Levels are equally likely."""
        like = torch.empty(0) if like is None else like
        source = like.device if generator is None else generator.device
        unit = torch.rand(n, len(self), generator=generator, dtype=like.dtype, device=source).to(
            like
        )
        points = torch.lerp(*self.limits(like), unit)
        for column, levels in self.discrete.items():
            pick = (unit[:, column] * len(levels)).long().clamp(max=len(levels) - 1)
            points[:, column] = self.levels(column, like)[pick]
        return points

    def edgy(self, n: int, generator: torch.Generator | None = None, *, like: Tensor) -> Tensor:
        """`n` points that lie on anything from no face of the box to all of them, at a corner."""
        inside = self.uniform(n, generator, like=like)
        source = like.device if generator is None else generator.device
        draws = torch.rand(n, 2 + 2 * len(self), generator=generator, device=source).to(like.device)
        pushed, upper = draws[:, 2:].chunk(2, 1)
        low, high = self.limits(like)
        ends = torch.where(upper < draws[:, :1], high, low)
        return self.snap(torch.where(pushed < 1.5 * draws[:, 1:2], ends, inside))

    def clip(self, x: Tensor) -> Tensor:
        """The nearest points of the domain."""
        return self.snap(x.clamp(*self.limits(x)))

    def snap(self, x: Tensor) -> Tensor:
        """`x` with each discrete column moved to its nearest level."""
        x = x.clone() if self.discrete else x
        for column in self.discrete:
            x[:, column] = self.nearest(column, x[:, column])
        return x

    def round_integers(self, x: Tensor) -> Tensor:
        """`x` with whole numbers in the columns of `integers` that have no levels."""
        if columns := [column for column in self.integers if column not in self.discrete]:
            x = x.clone()
            x[:, columns] = x[:, columns].round()
        return x

    def nearest(self, position: int, values: Tensor) -> Tensor:
        """The nearest values that one column can take."""
        if position not in self.discrete:
            low, high = self.limits(values)
            return values.clamp(low[position], high[position])
        levels = self.levels(position, values)
        return levels[torch.bucketize(values.contiguous(), (levels[:-1] + levels[1:]) / 2)]

    def contains(self, x: Any) -> Tensor:
        """Whether each row lies in the box, and on a level of each discrete column."""
        x = x if self.is_flat(x) else self.rows(x)
        if not x.is_floating_point():
            x = as_floats(x)
        # Levels such as 0.1 are given in float64, and rows that held them in float32 match too.
        near = (self.snap(x) - x).abs() <= 2.0**-23 * x.abs() * (x != x.round())
        low, high = self.limits(x)
        return ((x >= low) & (x <= high) & near).all(1)

    # Pickled as plain data, which `torch.load(weights_only=True)` accepts. `copy.copy` goes
    # through these too, so a copy shares no tensor with its original.
    def __getstate__(self) -> dict[str, Any]:
        return self.to_dict()

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(vars(self.from_dict(state)))

    def __len__(self) -> int:
        return len(self.low)

    def __repr__(self) -> str:
        return f"Domain({len(self)} features, {len(self.discrete)} discrete)"

    def _on_device(self, like: Tensor) -> _Limits:
        """Copied once for each device and dtype, since every copy makes the host wait."""
        key = like.device, like.dtype
        if key not in self._on_devices:
            with torch.inference_mode(False):  # so that autograd may use them later
                levels = {column: each.to(like) for column, each in self.discrete.items()}
                self._on_devices[key] = _Limits(self.low.to(like), self.high.to(like), levels)
        return self._on_devices[key]

    def _check_box(self) -> None:
        if self.names is not None and self.layout:
            raise InputError(f"Only a table has names, and this domain takes {self.layout}.")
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
        levels = vector(given).unique()
        if (
            not len(levels)
            or not ((levels >= self.low[column]) & (levels <= self.high[column])).all()
        ):
            raise InputError(
                f"Discrete feature {self.label(column)} needs a list of levels between its low "
                f"{self.low[column]:g} and high {self.high[column]:g}, but has {given!r}."
            )
        return levels


# Lets `torch.load(weights_only=True)` read a domain. Format 1 had the other name.
torch.serialization.add_safe_globals([Domain, (Domain, "monoreg.domain.Domain")])
