"""The rows from which a search starts."""

import torch
from torch import Tensor

from monoreg.probing.probe import Probe

_CORNERS = 4096  # For each round.
_COUNTED_UP_TO = 16  # Inputs. Sixteen rounds then visit every corner.
_MOST_UNITS = 512  # Of the first layers, whose extreme corners are tried.


class Starts:
    """Draws points of `probe.paired_domain`. A row of `data` keeps its own further arguments."""

    def __init__(self, probe: Probe, data: Tensor | None, seed: int) -> None:
        self.probe, self.domain, self.like = probe, probe.paired_domain, probe.like
        self.data, self.generator = data, torch.Generator().manual_seed(seed)
        if data is not None:
            probe.arguments.check_count([len(data)], f"the {len(data)} rows of the data")

    def random(self, *shape: int) -> Tensor:
        """Numbers uniform on [0, 1)."""
        return torch.rand(shape, generator=self.generator).to(self.like)

    def draw(self, count: int) -> Tensor:
        """Rows of the data, points on faces and corners of the box, and uniform points."""
        like, generator = self.like, self.generator
        kinds = [self.domain.edgy(count, generator, like=like)]
        kinds.append(self.domain.uniform(count // 2 + 1, generator, like=like))
        if self.data is not None:
            picks = torch.randperm(len(self.data), generator=generator)[:count]
            kinds.append(self.domain.clip(self.probe.paired(self.data[picks].to(like), picks)))
        rows = torch.cat(kinds)
        return rows[torch.randperm(len(rows), generator=generator)[:count]]

    def paired(self, points: Tensor) -> Tensor:
        """`points`, each with a random row of the further arguments."""
        if (count := self.probe.arguments.count) == 1:
            return points
        rows = torch.randint(count, (len(points),), generator=self.generator)
        return self.probe.paired(points, rows)

    def corners(self, number: int) -> Tensor:
        """The next corners in binary order or, if there are too many to visit, some at random."""
        width = len(self.probe.domain)
        if width > _COUNTED_UP_TO:
            return self._corners_at(self.random(_CORNERS // 4, width) < 0.5)
        codes = number * _CORNERS + torch.arange(min(_CORNERS, 2**width))
        return self._corners_at((codes[:, None] >> torch.arange(width)) % 2 == 1)

    def weight_corners(self) -> Tensor:
        """The two extreme corners, and those that drive a unit of a first layer furthest."""
        width = len(self.probe.domain)
        matrices = [
            tensor.reshape(-1, width)[:_MOST_UNITS].to(self.like)
            for tensor in (*self.probe.parameters, *self.probe.buffers)
            if tensor.layout == torch.strided and not tensor.is_nested
            if tensor.is_floating_point() and tensor.shape[-1:] == (width,)
        ]
        signs = torch.cat([self.like.new_ones(1, width), *matrices])[:_MOST_UNITS]
        return self._corners_at(torch.cat([signs > 0, signs < 0]))

    def _corners_at(self, upper: Tensor) -> Tensor:
        domain = self.probe.domain
        low, high = domain.low.to(self.like), domain.high.to(self.like)
        return self.paired(domain.snap(torch.where(upper.to(low.device), high, low)))
