"""Look-ups and their gradients as a few large torch operations, for any device.

No operation reads a value on the host. Masks are floats, as the CPU vectorises only those.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from monoreg.layers.cache import ContentCache


class _Segments(NamedTuple):
    """A calibrator's keypoints, prepared for finding segments.

    If all rows are evenly spaced, `widths` and `last`, the last segment's number, have one column.
    Otherwise `widths` has all segments, and `inner` has the keypoints that lie between two.
    """

    low: Tensor
    high: Tensor
    widths: Tensor
    last: Tensor | None = None
    inner: Tensor | None = None


def _segments(keypoints: Tensor, counts: Tensor) -> _Segments:
    low, high = keypoints[:, :1], keypoints[:, -1:]
    if keypoints.is_cpu and keypoints.element_size() >= 4:  # A GPU searches as fast as it divides.
        number = (counts[:, None] - 1).clamp(min=1).to(keypoints)
        width = (high - low) / number
        even = torch.minimum(torch.arange(keypoints.shape[1]).to(number), number) * width
        rounding = 2 * torch.finfo(keypoints.dtype).eps * (high - low)
        if ((keypoints - low - even).abs() <= rounding).numpy().all():
            widths = width.where(width > 0, torch.inf)
            return _Segments(low.clone(), high.clone(), widths, last=number - 1)
    following = keypoints.roll(-1, 1)
    widths = torch.where(following > keypoints, following - keypoints, torch.inf)
    inner = torch.where(keypoints < high, keypoints, torch.inf)[:, 1:]
    return _Segments(low.clone(), high.clone(), widths, inner=inner.contiguous())


class BatchedPiecewiseLinear:
    """Finds each point's segment, and blends the values at its ends. NaN gets the last value."""

    def serves(self, x: Tensor) -> bool:
        return True

    def forward(
        self, cache: ContentCache | None, x: Tensor, values: Tensor, *constants: Tensor
    ) -> Any:
        keypoints, counts = constants
        prepare = partial(_segments, keypoints, counts)
        segments = prepare() if cache is None else cache.get(prepare, keypoints, counts)
        low, high, widths, last, inner = segments
        inside, for_nan = x.maximum(low).minimum(high), keypoints.shape[1]
        if last is not None:
            fraction = (inside - low).div_(widths)
            whole = fraction.minimum(last).floor_()
            fraction.sub_(whole)
            segment = whole.nan_to_num_(for_nan).long()
        else:
            assert inner is not None
            segment = torch.searchsorted(inner, inside, right=True)
            widths = widths.gather(1, segment)
            fraction = (inside - keypoints.gather(1, segment)).div_(widths)
            segment.masked_fill_(inside.isnan(), for_nan)
        start, end = values.gather(1, segment), values.roll(-1, 1).gather(1, segment)
        out = torch.lerp(start, end, fraction.nan_to_num_(0))
        return out, (x, inside, values, segment, fraction, widths, start, end)

    def backward(self, saved: Any, grad: Tensor, for_x: bool) -> tuple[Tensor | None, Tensor]:
        x, inside, values, segment, fraction, widths, start, end = saved
        grad = grad.contiguous()
        to_end = grad * fraction
        grad_values = torch.zeros_like(values).scatter_add_(1, segment, to_end).roll(1, 1)
        grad_values.scatter_add_(1, segment, grad - to_end)
        if not for_x:
            return None, grad_values
        unclipped = torch.eq(x, inside, out=inside)
        return unclipped.mul_(end - start).div_(widths).mul_(grad), grad_values


class BatchedMultilinear:
    """Lattices of two vertices a side, as `rows @ values @ columns`.

    The axes are cut in two halves. The weights of a half's vertices are a Kronecker product, so
    the largest tensor holds the square root of the number of vertices for each point.
    """

    def serves(self, x: Tensor) -> bool:
        """Not where matrix products are rounded to fewer bits, as that would break monotonicity."""
        kind = x.device.type
        if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            return False
        try:
            exact = torch.get_float32_matmul_precision() == "highest"
        except RuntimeError:  # It was set for one backend alone.
            exact = False
        return x.shape[1] > 1 and (x.dtype == torch.float64 or (x.dtype == torch.float32 and exact))

    def forward(
        self, cache: ContentCache | None, x: Tensor, values: Tensor, *constants: Tensor
    ) -> Any:
        inside, half = x.clamp(0, 1), x.shape[1] // 2
        sides = torch.stack([1 - inside, inside], 2)[:, :, :, None].unbind(1)
        rows, columns = _kronecker_products(sides[:half]), _kronecker_products(sides[half:])
        table = values.view(len(values), 2**half, -1)
        by_row = torch.bmm(table, columns[0])
        return (rows[0] * by_row).sum(1), (x, inside, table, rows, columns, by_row)

    def backward(self, saved: Any, grad: Tensor, for_x: bool) -> tuple[Tensor | None, Tensor]:
        x, inside, table, rows, columns, by_row = saved
        grad = grad[:, None]
        grad_values = torch.bmm(rows[0] * grad, columns[0].mT).flatten(1)
        if not for_x:
            return None, grad_values
        fractions, half = inside.split(1, 1), len(rows)
        slopes = _slopes(by_row, rows, fractions[:half])
        slopes += _slopes(torch.bmm(table.mT, rows[0]), columns, fractions[half:])
        unclipped = torch.eq(x, inside, out=inside)
        return unclipped.mul_(torch.cat(slopes, 1)).mul_(grad), grad_values


def _kronecker_products(sides: tuple[Tensor, ...]) -> list[Tensor]:
    """Entry i has the vertices' weights over the axes from i on: (lattices, vertices, batch)."""
    products = [sides[-1].flatten(1, 2)]
    for side in sides[-2::-1]:
        products.insert(0, (side * products[0][:, None]).flatten(1, 2))
    return products


def _slopes(values: Tensor, products: list[Tensor], fractions: tuple[Tensor, ...]) -> list[Tensor]:
    """The slope along each axis of one half, given each point's `values` at its vertices."""
    slopes = []
    for weights, fraction in zip(products[1:], fractions, strict=False):
        lower, upper = values.chunk(2, 1)
        rise = upper - lower
        values = torch.addcmul(lower, rise, fraction)
        slopes.append(rise.mul_(weights).sum(1, keepdim=True))
    return [*slopes, values.diff(dim=1)]
