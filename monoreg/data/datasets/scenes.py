"""Scenes drawn on the fly, with the six factors of 3D Shapes.

They are flat drawings of an object in the corner of a room. They are not the 3D Shapes data set,
and scores on them cannot be compared with published ones.
"""

import colorsys

import torch
from torch import Tensor
from torch.nn import functional as F

from monoreg.errors import InputError

_SKY = (0.6, 0.85, 1.0)
_SAMPLES = 2  # per pixel and axis, to smooth the edges


class Scenes:
    """All 480,000 scenes, in the row order of `3dshapes.h5`.

    The factors are floor hue, wall hue, object hue, scale, shape and orientation. A scene is a
    layout, which says how much floor, wall, object and sky each pixel shows, times four colours.
    Only the 480 layouts are stored.
    """

    description = "drawn scenes with the six factors of 3D Shapes (not the 3D Shapes data set)"
    levels: tuple[int, ...] = (10, 10, 10, 8, 4, 15)

    def __init__(self, size: int = 32) -> None:
        if size < 16:
            raise InputError(f"Scenes need a size of at least 16 pixels, got {size}.")
        self.size = size
        hues, _, _, scales, shapes, angles = self.levels
        self._palette = torch.tensor([colorsys.hsv_to_rgb(h / hues, 1, 1) for h in range(hues)])
        axis = (torch.arange(size * _SAMPLES) + 0.5) / (size * _SAMPLES)
        y, x = torch.meshgrid(axis, axis - 0.5, indexing="ij")
        self._layouts = torch.stack(
            [
                F.avg_pool2d(_layout(x, y, scale, shape, turn), _SAMPLES).flatten(1)
                for scale in torch.linspace(0.75, 1.25, scales).tolist()
                for shape in range(shapes)
                for turn in torch.linspace(-1, 1, angles).tolist()
            ]
        )

    def fingerprint(self) -> str:
        return f"scenes-{self.size}"

    def images(self, rows: Tensor) -> Tensor:
        """Draw the scenes with these row numbers: (rows, 3, size, size), in [0, 1]."""
        *hues, layout = torch.unravel_index(rows, (*self.levels[:3], len(self._layouts)))
        sky = torch.tensor(_SKY).expand(len(rows), 3)
        colours = torch.stack([*(self._palette[hue] for hue in hues), sky], dim=2)
        pixels = colours @ self._layouts[layout]
        return pixels.view(-1, 3, self.size, self.size).clamp_(0, 1)


def _layout(x: Tensor, y: Tensor, scale: float, shape: int, turn: float) -> Tensor:
    """The brightness of floor, wall, object and sky at each point; y runs downwards."""
    from_corner = x - 0.35 * turn
    sky = y < 0.16 - 0.2 * from_corner.abs()
    floor = y > 0.5 + 0.18 * from_corner.abs()
    radius = 0.19 * scale
    u, v = x / radius, (y - 0.78) / radius + 1.1
    body, lighting = _solid(u, v, shape, turn)
    shadow = ((u + 0.6 * turn) / 1.3) ** 2 + ((v - 1) / 0.3) ** 2 < 1
    room = torch.stack(
        [
            floor * torch.where(shadow, 0.55, 0.95),
            (~floor & ~sky) * torch.where(from_corner < 0, 0.85, 0.65),
            torch.zeros_like(x),
            sky,
        ]
    )
    room *= ~body
    room[2] = body * lighting
    return room


def _solid(u: Tensor, v: Tensor, shape: int, turn: float) -> tuple[Tensor, Tensor]:
    """Outline and lighting of a cube, cylinder, sphere or capsule, in units of its radius."""
    outlines = (
        (u.abs() < 1.1) & (v.abs() < 1.1),
        (u.abs() < 0.8) & (v.abs() < 1 + 0.3 * (1 - (u / 0.8) ** 2).clamp(min=0).sqrt()),
        u**2 + v**2 < 1.1**2,
        u**2 + ((v + 0.3).abs() - 0.75).clamp(min=0) ** 2 < 0.65**2,
    )
    faces = torch.where(u < 0.7 * turn, 1.0, 0.72)
    curved = (1 - 0.18 * (u - 0.5 * turn) ** 2).clamp(min=0.5)
    return outlines[shape], faces if shape == 0 else curved
