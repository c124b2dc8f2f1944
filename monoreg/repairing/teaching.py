"""Teaches one module the outputs of another, with no labels. Both kinds of repair rest on it."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from monoreg.errors import InputError
from monoreg.penalties.batches import constrained_columns, discrete_keys
from monoreg.probing.probe import Probe
from monoreg.repairing.reuse import ReusedEncoders

ToColumns = Callable[[Any, int], Tensor]

BATCH_SIZE = 256
_CHUNK = 1024  # Points in one call without gradients.
# A student soon learns a few hundred rows by heart, and says nothing of the space between them.
# So it is taught at this many points, or at twice as many as there are rows, up to the second
# number. Half are the rows themselves; the others have some cells from other rows.
_FEWEST_POINTS, _MOST_POINTS = 2**14, 2**16
_MOST_NUMBERS = 2**26  # In all points together, which matters for images.
_SWAPPED_SHARE = 0.15  # Few enough that a point stays near the data.
_QUIET_SECONDS = 2.0  # A shorter repair shows no progress bar.


class Lessons:
    """Points near the given rows, and what the original module returns at each.

    Args:
        probe: has a copy of the original open, and knows the further arguments of `rows`.
        rows: all given rows, flat. `used` lists those that may be taught.
        to_columns: turns what the module returns for some points into (points, outputs).

    Attributes:
        points, owners: the points, and the row whose discrete keys and arguments each has.
        targets: the original's outputs there.
        mean, deviation: of each output. A constant one has a deviation of 1.
        encoders: the large parts that read no constrained feature. They are not trained.
    """

    def __init__(
        self, probe: Probe, rows: Tensor, used: Tensor, to_columns: ToColumns, seed: int
    ) -> None:
        self.probe, self.rows, self.to_columns = probe, rows, to_columns
        self.generator = torch.Generator().manual_seed(seed)
        self.encoders: ReusedEncoders | None = None
        self.encoders = ReusedEncoders.find(probe, rows, used, self._call)
        if self.encoders is not None:
            used = self.encoders.rows
        self.points, self.owners = self._draw_points(used)
        self.targets = self.outputs(probe.model, self.points, self.owners)
        if not self.targets.isfinite().all():
            raise InputError(
                "The model returns NaN or an infinite value at or between the given rows, so there "
                "is nothing to keep there. Mend that first."
            )
        self.mean, deviation = self.targets.mean(0), self.targets.std(0)
        self.deviation = deviation.where(deviation > 0, 1.0)

    def batches(self, steps: int, description: str) -> Iterator[tuple[float, Tensor]]:
        """The share of the steps that is done, and the numbers of the points for the next one."""
        bar = tqdm(
            range(steps), description, unit="step", leave=False, disable=None, delay=_QUIET_SECONDS
        )
        for step in bar:
            yield step / steps, self.pick(BATCH_SIZE)

    def pick(self, count: int) -> Tensor:
        """The numbers of some points, drawn at random."""
        return self._integers(len(self.points), count)

    def call(self, module: nn.Module, chosen: Tensor) -> Any:
        """What `module` returns at the chosen points."""
        return self._call(module, self.points[chosen], self.owners[chosen])

    def errors(self, outputs: Tensor, chosen: Tensor) -> Tensor:
        """How far (points, outputs) are from the original's, in its standard deviations."""
        return (outputs - self.targets[chosen]) / self.deviation

    @torch.no_grad()
    def outputs(
        self, module: nn.Module, points: Tensor, owners: Tensor, to_columns: ToColumns | None = None
    ) -> Tensor:
        """The (points, outputs) of `module`."""
        to_columns, parts = to_columns or self.to_columns, []
        size = _CHUNK if self.encoders is None else self.encoders.chunk_size
        for chunk, rows in zip(points.split(size), owners.split(size), strict=True):
            parts.append(to_columns(self._call(module, chunk, rows), len(chunk)))
        outputs = torch.cat(parts)
        return outputs.to(torch.promote_types(outputs.dtype, torch.float32))

    def _call(self, module: nn.Module, points: Tensor, owners: Tensor) -> Any:
        args, kwargs = self.probe.arguments.at(owners)
        with nullcontext() if self.encoders is None else self.encoders.replaying(owners):
            return module(self.probe.inputs(points), *args, **kwargs)

    def _draw_points(self, used: Tensor) -> tuple[Tensor, Tensor]:
        width = self.rows.shape[1]
        count = min(max(2 * len(used), _FEWEST_POINTS), _MOST_POINTS)
        count = max(BATCH_SIZE, min(count, _MOST_NUMBERS // width))
        shuffled = used[torch.randperm(len(used), generator=self.generator, device="cpu")]
        owners = shuffled[torch.arange(count, device="cpu") // 2 % len(used)]
        donors = used[self._integers(len(used), count)]
        draws = torch.rand(count, width, generator=self.generator, device="cpu")
        is_swapped = draws < self._swapping_chances()
        is_swapped[::2] = False
        points = torch.where(is_swapped.to(self.rows.device), self.rows[donors], self.rows[owners])
        return points, owners

    def _swapping_chances(self) -> Tensor:
        """For each column, how often it comes from another row."""
        chances = torch.zeros(self.rows.shape[1], device="cpu")
        constrained = constrained_columns(self.probe.claims)
        if self.encoders is None:  # A reused encoding would not follow a swap of its input.
            chances += _SWAPPED_SHARE
        chances[constrained] = max(_SWAPPED_SHARE, 1 / (1 + len(constrained)))
        for key in discrete_keys(self.probe.domain):
            chances[key.start : key.stop] = 0
        return chances

    def _integers(self, below: int, count: int) -> Tensor:
        return torch.randint(below, (count,), generator=self.generator, device="cpu")
