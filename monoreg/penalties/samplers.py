"""Where a gradient penalty looks for violations."""

from typing import Any

import torch
from torch import Tensor, nn

from monoreg.arguments import check_integer
from monoreg.probing.differences import descend, local_slopes
from monoreg.probing.probe import Probe
from monoreg.probing.slopes import Slopes
from monoreg.spec.domain import Domain

_RESTART = 0.02
_SHAPE_STEP = 0.05  # The share of the range over which the pool measures a shape.


class Sampler(nn.Module):
    """Maps a batch to the points to check, which have the same structure.

    A subclass defines `forward`. It may also return flat points, as `domain.uniform` gives them.
    Draws come from `generator`, or else from torch's global one.

    >>> class Middle(Sampler):
    ...     def forward(self, x):
    ...         return ((self.domain.low + self.domain.high) / 2)[None].to(x)
    >>> Middle(Domain([0, 0], [1, 4]))(torch.rand(8, 2))
    tensor([[0.5000, 2.0000]])
    """

    def __init__(
        self, domain: Domain, n: int = 1024, generator: torch.Generator | None = None
    ) -> None:
        super().__init__()
        self.domain, self.n, self.generator = domain, check_integer("n", n), generator

    def adapt(self, probe: Probe, x: Any) -> None:
        """Called before each training step, for samplers that learn where the model is weak."""

    def survey(self, x: Any) -> Any:
        """The points on which checkpoints are compared, given validation rows."""
        return self(x)

    def _rows(self, x: Any) -> Tensor:
        return self.domain.rows(x, "the batch").detach()

    def _structured_as(self, x: Any, points: Tensor) -> Any:
        if not self.domain.layout or self.domain.is_flat(x):
            return points
        dtypes = [each.dtype for each in self.domain.tensors(x) if each.is_floating_point()]
        return self.domain.unflatten(points, min(dtypes, key=lambda d: d.itemsize, default=None))

    def _random(self, *shape: int, like: Tensor) -> Tensor:
        source = like.device if self.generator is None else self.generator.device
        return torch.rand(shape, generator=self.generator, device=source).to(like)

    def _indices(self, below: int, count: int, like: Tensor) -> Tensor:
        source = like.device if self.generator is None else self.generator.device
        drawn = torch.randint(below, (count,), generator=self.generator, device=source)
        return drawn.to(like.device)


class UniformSampler(Sampler):
    """`n` points uniform on the domain. Covers the box, but may miss where the data lie.

    >>> UniformSampler(Domain([0, 0], [1, 1]), n=5)(torch.rand(8, 2)).shape
    torch.Size([5, 2])
    """

    def forward(self, x: Any) -> Any:
        points = self.domain.uniform(self.n, self.generator, like=self._rows(x))
        return self._structured_as(x, points)


class BatchSampler(Sampler):
    """The batch itself, clipped to the domain. Covers the data, and nothing away from it.

    >>> BatchSampler(Domain([0, 0], [1, 1]))(torch.tensor([[0.5, 3.0]]))
    tensor([[0.5000, 1.0000]])
    """

    def __init__(self, domain: Domain) -> None:
        super().__init__(domain)

    def forward(self, x: Any) -> Any:
        return self._structured_as(x, self.domain.clip(self._rows(x)))


class MixupSampler(Sampler):
    """`n` points between the data and the rest of the box (Monteiro et al., 2022).

    The batch of N rows, clipped to the domain, is joined by N uniform points. Each point is
    `a + t * (b - a)`, for a pair of distinct members drawn uniformly, with replacement, and one
    t ~ U[0, 1] a pair. Ids are not interpolated: they are those of `a`.

    >>> batch = {"price": torch.rand(8, 1), "item": torch.arange(8)}
    >>> points = MixupSampler(Domain.from_data(batch), n=5)(batch)
    >>> points["price"].shape, points["item"].dtype
    (torch.Size([5, 1]), torch.int64)
    """

    def forward(self, x: Any) -> Any:
        return self._structured_as(x, self._mixup(self._rows(x)))

    def survey(self, x: Any) -> Any:
        points = self._parents(self._rows(x)), self.domain.rows(self(x))
        return self._structured_as(x, torch.cat(points))

    def _mixup(self, x: Tensor) -> Tensor:
        parents = self._parents(x)
        count = len(parents)
        first = self._indices(count, self.n, parents)
        second = (first + 1 + self._indices(count - 1, self.n, parents)) % count
        mixed = parents.index_select(0, first)
        mixed.lerp_(parents.index_select(0, second), self._random(self.n, 1, like=parents))
        if ids := list(self.domain.ids):
            mixed[:, ids] = parents[:, ids][first]
        return self.domain.snap(mixed)

    def _parents(self, x: Tensor) -> Tensor:
        uniform = self.domain.uniform(len(x), self.generator, like=x)
        return torch.cat([self.domain.clip(x), uniform])


class AdversarialSampler(MixupSampler):
    """The `n` mixup points, and a pool of the worst points found so far.

    Each member of the pool seeks the worst violation of one constraint. In each of the
    `steps` moves of a training step it tries a step down the slope's finite difference, a random
    step, and features from a fresh point: a row of the batch, a uniform point, or one on a face or
    corner. One member in 50 then starts afresh. The pool is a buffer, so it is saved.

    >>> AdversarialSampler(Domain([0, 0], [1, 1]), n=8, pool=4)(torch.rand(16, 2)).shape
    torch.Size([12, 2])
    """

    pool: Tensor

    def __init__(
        self,
        domain: Domain,
        n: int = 1024,
        generator: torch.Generator | None = None,
        *,
        pool: int = 256,
        steps: int = 1,
    ) -> None:
        super().__init__(domain, n, generator)
        self.steps = check_integer("steps", steps)
        self.register_buffer("pool", domain.uniform(check_integer("pool", pool), generator))

    def forward(self, x: Any) -> Any:
        mixed = self._mixup(self._rows(x))
        return self._structured_as(x, torch.cat([mixed, self.domain.clip(self.pool.to(mixed))]))

    def survey(self, x: Any) -> Any:
        return self(x)  # Few enough points that one violator in the pool changes the choice.

    def adapt(self, probe: Probe, x: Any) -> None:
        x, size = self._rows(x).to(probe.like), len(self.pool)
        # Each constraint has its own members, or the one that fails most would hide the rest.
        which = torch.arange(size, device=x.device) % len(probe.claims.every)
        rows = self.n + torch.arange(size)  # Of the further arguments, as the penalty pairs them.
        pool = self.domain.clip(self.pool.to(x))
        for _ in range(self.steps):
            step, stride = 0.5 * 0.02 ** self._random(2, size, like=pool)
            lower = probe.unpaired(descend(probe, probe.paired(pool, rows), which, step, stride))[0]
            tried = torch.stack([pool, lower, self._mixed(pool, x), self._perturbed(pool)])
            points = probe.paired(tried.flatten(0, 1), rows.repeat(len(tried)))
            slopes = _own_slopes(probe, points, which.repeat(len(tried))).view(len(tried), size)
            pool = tried.take_along_dim(slopes.argmin(0)[None, :, None], 0)[0]
        restart = self._random(size, 1, like=x) < _RESTART
        self.pool = torch.where(restart, self._starts(x), pool).to(self.pool.dtype)

    def _mixed(self, pool: Tensor, x: Tensor) -> Tensor:
        """The pool with some features, or all, taken from fresh points."""
        share = 2 * 0.03 ** self._random(len(pool), 1, like=pool)
        return torch.where(self._random(*pool.shape, like=pool) < share, self._starts(x), pool)

    def _perturbed(self, pool: Tensor) -> Tensor:
        reach = 0.5 * 0.02 ** self._random(len(pool), 1, like=pool) * self.domain.span.to(pool)
        return self.domain.clip(pool + reach * (2 * self._random(*pool.shape, like=pool) - 1))

    def _starts(self, x: Tensor) -> Tensor:
        count = len(self.pool)
        rows = self.domain.clip(x[self._indices(len(x), count, x)])
        drawn = self.domain.edgy(count, self.generator, like=x)
        return torch.where(self._random(count, 1, like=x) < 0.4, rows, drawn)


@torch.no_grad()
def _own_slopes(probe: Probe, points: Tensor, which: Tensor) -> Tensor:
    """The slope of `claims.every[which[i]]` at `points[i]`."""
    slopes = torch.zeros_like(which, dtype=torch.promote_types(points.dtype, torch.float32))
    if (plain := which < len(probe.claims)).any():
        slopes[plain] = Slopes(probe, points[plain]).values().gather(1, which[plain, None])[:, 0]
    if (other := ~plain).any():
        step = points.new_full((int(other.sum()),), _SHAPE_STEP)
        slopes[other] = local_slopes(probe, points[other], which[other], step)[0].to(slopes)
    return slopes
