"""Where a gradient penalty looks for violations."""

import torch
from torch import Tensor, nn

from monoreg.arguments import check_integer
from monoreg.probing.probe import Probe
from monoreg.probing.slopes import Slopes, descend
from monoreg.spec.domain import Domain

_RESTART = 0.02


class Sampler(nn.Module):
    """Maps a batch to the points to check: (batch, features) -> (points, features).

    A subclass defines `forward`. Draws come from `generator`, or else from torch's global one.
    """

    def __init__(
        self, domain: Domain, n: int = 1024, generator: torch.Generator | None = None
    ) -> None:
        super().__init__()
        self.domain, self.n, self.generator = domain, check_integer("n", n), generator

    def adapt(self, probe: Probe, x: Tensor) -> None:
        """Called before each training step, for samplers that learn where the model is weak."""

    def survey(self, x: Tensor) -> Tensor:
        """The points on which checkpoints are compared, given validation rows."""
        return self(x)

    def _random(self, *shape: int, like: Tensor) -> Tensor:
        source = like.device if self.generator is None else self.generator.device
        return torch.rand(shape, generator=self.generator, device=source).to(like)

    def _indices(self, below: int, count: int, like: Tensor) -> Tensor:
        source = like.device if self.generator is None else self.generator.device
        drawn = torch.randint(below, (count,), generator=self.generator, device=source)
        return drawn.to(like.device)


class UniformSampler(Sampler):
    """`n` points uniform on the domain. Covers the box, but may miss where the data lie."""

    def forward(self, x: Tensor) -> Tensor:
        return self.domain.uniform(self.n, self.generator, like=self.domain.rows(x))


class BatchSampler(Sampler):
    """The batch itself. Covers the data, and nothing away from it."""

    def __init__(self, domain: Domain) -> None:
        super().__init__(domain)

    def forward(self, x: Tensor) -> Tensor:
        return self.domain.snap(self.domain.rows(x).detach())


class MixupSampler(Sampler):
    """`n` points between the data and the rest of the box (Monteiro et al., 2022).

    The batch of N rows is joined by N uniform points. Each point is `a + t * (b - a)`, for a
    pair of distinct members drawn uniformly, with replacement, and one t ~ U[0, 1] a pair.
    """

    def forward(self, x: Tensor) -> Tensor:
        parents = self._parents(x)
        count = len(parents)
        first = self._indices(count, self.n, parents)
        second = (first + 1 + self._indices(count - 1, self.n, parents)) % count
        mixed = parents.index_select(0, first)
        mixed.lerp_(parents.index_select(0, second), self._random(self.n, 1, like=parents))
        return self.domain.snap(mixed)

    def survey(self, x: Tensor) -> Tensor:
        return torch.cat([self.domain.snap(self._parents(x)), self(x)])

    def _parents(self, x: Tensor) -> Tensor:
        x = self.domain.rows(x).detach()
        return torch.cat([x, self.domain.uniform(len(x), self.generator, like=x)])


class AdversarialSampler(MixupSampler):
    """The `n` mixup points, and a pool of the worst points found so far.

    Each member of the pool seeks the lowest slope along one constrained feature. In each of the
    `steps` moves of a training step it tries a step down the slope's finite difference, a random
    step, and features from a fresh point: a row of the batch, a uniform point, or one on a face or
    corner. One member in 50 then starts afresh. The pool is a buffer, so it is saved.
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

    def forward(self, x: Tensor) -> Tensor:
        mixed = super().forward(x)
        return torch.cat([mixed, self.domain.snap(self.pool.to(mixed))])

    def survey(self, x: Tensor) -> Tensor:
        return self(x)  # Few enough points that one violator in the pool changes the choice.

    def adapt(self, probe: Probe, x: Tensor) -> None:
        size = len(self.pool)
        # Each claim has its own members, or the one with the lowest slopes would hide the rest.
        claim = torch.arange(size, device=x.device) % len(probe.claims)

        def slopes(points: Tensor) -> Tensor:
            every = Slopes(probe, points).values().unflatten(0, (-1, size))
            return every.take_along_dim(claim[None, :, None], 2)[..., 0]

        pool = self.domain.snap(self.pool.to(x))
        for _ in range(self.steps):
            moved = self._descended(probe, pool, claim), self._mixed(pool, x), self._perturbed(pool)
            tried = torch.stack([pool, *moved])
            pool = tried.take_along_dim(slopes(tried.flatten(0, 1)).argmin(0)[None, :, None], 0)[0]
        restart = self._random(size, 1, like=x) < _RESTART
        self.pool = torch.where(restart, self._starts(x), pool).to(self.pool.dtype)

    def _descended(self, probe: Probe, pool: Tensor, claim: Tensor) -> Tensor:
        step, stride = 0.5 * 0.02 ** self._random(2, len(pool), like=pool)
        return descend(probe, pool, claim, step, stride)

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
