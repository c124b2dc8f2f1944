"""The look-ups in operations that every tracer, transform and exporter can follow."""

import torch
from torch import Tensor


def piecewise_linear(x: Tensor, values: Tensor, keypoints: Tensor, counts: Tensor) -> Tensor:
    """x: (units, batch). values: one for each of the K keypoints, and then the one for NaN."""
    missing = x.isnan()
    x = torch.where(missing, keypoints[:, :1], x)
    x = torch.where(x < keypoints[:, :1], keypoints[:, :1], x)
    x = torch.where(x > keypoints[:, -1:], keypoints[:, -1:], x)
    segments = (counts[:, None] - 1).clamp(min=1)
    left = torch.zeros_like(x, dtype=torch.int64)
    for bit in reversed(range(int(keypoints.shape[1] - 2).bit_length())):  # ONNX has no search.
        probe = torch.minimum(left + 2**bit, segments - 1)
        left = torch.where(keypoints.gather(1, probe) <= x, probe, left)
    start = keypoints.gather(1, left)
    width = keypoints.gather(1, left + 1) - start
    fraction = (x - start) / width.masked_fill(width == 0, torch.inf)
    y = torch.lerp(values.gather(1, left), values.gather(1, left + 1), fraction)
    return torch.where(missing, values[:, -1:], y)


def _cell(x: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The lowest vertex of each point's cell, the place within it, and each axis's stride."""
    strides = torch.ones_like(sizes[:, :1])
    for axis in range(sizes.shape[1] - 1, 0, -1):
        strides = torch.cat([strides[:, :1] * sizes[:, axis : axis + 1], strides], 1)
    cells = sizes[:, :, None] - 1
    position = torch.where(x < 0, 0, torch.where(x > 1, 1, x)) * cells
    corner = torch.minimum(position.detach().long().clamp(min=0), cells - 1)
    return (corner * strides[:, :, None]).sum(1), position - corner, strides[:, :, None]


def multilinear(x: Tensor, values: Tensor, sizes: Tensor, _directions: Tensor) -> Tensor:
    """x: (units, axes, batch). values: (units, vertices), the last axis varying fastest."""
    vertex, fraction, strides = _cell(x, sizes)
    axes = x.shape[1]
    corners = values[:, :, None]
    if values.shape[1] > 2**axes:
        vertex = vertex[:, None]
        for axis in reversed(range(axes)):
            vertex = torch.cat([vertex, vertex + strides[:, axis, None]], 1)
        corners = values.gather(1, vertex.flatten(1)).reshape(vertex.shape)
    for along in fraction.split(1, 1):
        lower, upper = corners.chunk(2, 1)
        corners = torch.lerp(lower, upper, along)
    return corners[:, 0]


def simplex(x: Tensor, values: Tensor, sizes: Tensor) -> Tensor:
    """Walk from the cell's lowest vertex to its highest, along the largest fraction first."""
    vertex, fraction, strides = _cell(x, sizes)
    axes = torch.arange(x.shape[1], device=x.device)
    own, other = fraction[:, :, None], fraction[:, None]
    earlier = (other > own) | ((other == own) & (axes < axes[:, None])[:, :, None])
    start = vertex[:, None] + (earlier * strides[:, None]).sum(2)
    rise = values.gather(1, (start + strides).flatten(1)) - values.gather(1, start.flatten(1))
    return values.gather(1, vertex) + (fraction * rise.reshape(fraction.shape)).sum(1)
