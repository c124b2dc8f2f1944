"""Where a gradient penalty looks for violations."""

from typing import Any, Protocol

import torch
from torch import Tensor, nn

from monoreg.arguments import check_integer
from monoreg.penalties.batches import Batch, discrete_keys, rows_of_points, take_rows
from monoreg.probing.differences import descend, local_slopes
from monoreg.probing.probe import Probe
from monoreg.probing.slopes import Slopes
from monoreg.spec.domain import Domain

# The adversarial pool. Its moves are log-uniform between two shares of each range, since a
# violation may be broad or narrow.
_LONGEST_MOVE, _SHORTEST_MOVE = 0.5, 0.01
_RESTARTING_SHARE = 0.02  # At each step, so that the pool leaves violations that have been mended.
_SHARE_FROM_DATA = 0.4  # Of fresh points. The others are uniform, or on faces and corners.
_FEWEST_SWAPPED, _MOST_SWAPPED = 0.06, 2.0  # Shares of the features. Above 1, all are swapped.
_SHAPE_STEP = 0.05  # The share of the range over which the pool measures a shape.


class PointSource(Protocol):
    """What a penalty needs of a sampler. `Sampler` is a convenient base, and is not required."""

    domain: Domain

    def __call__(self, x: Any, /) -> Any: ...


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


class FlatSampler(Sampler):
    """The base of the built-in samplers, which work on the domain's flat rows.

    Tokens spliced from two rows, or a mask from another row than its tokens, are no valid input.
    So point j takes all the discrete keys of a dict whole from row j of the batch, modulo its size.
    """

    def __init__(
        self, domain: Domain, n: int = 1024, generator: torch.Generator | None = None
    ) -> None:
        super().__init__(domain, n, generator)
        self._discrete_columns = [slice(key.start, key.stop) for key in discrete_keys(domain)]

    def forward(self, x: Any) -> Any:
        batch = Batch(x, self.domain)
        batch.check()
        return self._structured_as(batch, self.draw(batch.rows))

    def draw(self, rows: Tensor) -> Tensor:
        """Flat points for a batch of flat rows."""
        return self._with_discrete_keys(self._draw(rows), rows)

    def _draw(self, rows: Tensor) -> Tensor:
        """New points in the domain, whose discrete keys are then replaced."""
        raise NotImplementedError

    def _with_discrete_keys(self, points: Tensor, rows: Tensor, first: int = 0) -> Tensor:
        """Writes each point's discrete keys in place. `first` is the number of the first point."""
        if self._discrete_columns:
            owners = rows_of_points(first + len(points), rows)[first:]
            for columns in self._discrete_columns:
                points[:, columns] = rows[:, columns].index_select(0, owners)
        return points

    def _structured_as(self, batch: Batch, points: Tensor) -> Any:
        if not self.domain.layout or self.domain.is_flat(batch.described):
            return points
        tensors = self.domain.tensors(batch.described)
        dtypes = [each.dtype for each in tensors if each.is_floating_point()]
        narrowest = min(dtypes, key=lambda dtype: dtype.itemsize, default=None)
        structured = self.domain.unflatten(points, narrowest)
        if batch.carried:
            owners = rows_of_points(len(points), batch.rows)
            structured |= take_rows(batch.carried, owners, len(batch.rows))
        return structured

    def _random(self, *shape: int, like: Tensor) -> Tensor:
        source = like.device if self.generator is None else self.generator.device
        return torch.rand(shape, generator=self.generator, device=source).to(like)

    def _indices(self, below: int, count: int, like: Tensor) -> Tensor:
        source = like.device if self.generator is None else self.generator.device
        drawn = torch.randint(below, (count,), generator=self.generator, device=source)
        return drawn.to(like.device)


class UniformSampler(FlatSampler):
    """`n` points uniform on the domain. Covers the box, but may miss where the data lie.

    >>> UniformSampler(Domain([0, 0], [1, 1]), n=5)(torch.rand(8, 2)).shape
    torch.Size([5, 2])
    """

    def _draw(self, rows: Tensor) -> Tensor:
        return self.domain.uniform(self.n, self.generator, like=rows)


class BatchSampler(FlatSampler):
    """The batch itself, clipped to the domain. Covers the data, and nothing away from it.

    >>> BatchSampler(Domain([0, 0], [1, 1]))(torch.tensor([[0.5, 3.0]]))
    tensor([[0.5000, 1.0000]])
    """

    def __init__(self, domain: Domain) -> None:
        super().__init__(domain)

    def _draw(self, rows: Tensor) -> Tensor:
        return self.domain.clip(rows)


class MixupSampler(FlatSampler):
    """`n` points between the data and the rest of the box (Monteiro et al., 2022).

    The batch of N rows, clipped to the domain, is joined by N uniform points. Each point is
    `a + t * (b - a)`, for a pair of distinct members drawn uniformly, with replacement, and one
    t ~ U[0, 1] a pair. The discrete keys of a dict are not mixed: they come whole from one row.

    >>> batch = {"price": torch.rand(8, 1), "item": torch.arange(8)}
    >>> points = MixupSampler(Domain.from_data(batch), n=5)(batch)
    >>> points["price"].shape, points["item"].dtype
    (torch.Size([5, 1]), torch.int64)
    """

    def survey(self, x: Any) -> Any:
        """The rows, as many uniform points, and the mixup points."""
        batch = Batch(x, self.domain)
        parents = self._with_discrete_keys(self._parents(batch.rows), batch.rows)
        mixed = Batch(self(batch.described), self.domain).rows
        return self._structured_as(batch, torch.cat([parents, mixed]))

    def _draw(self, rows: Tensor) -> Tensor:
        parents = self._parents(rows)
        count = len(parents)
        if self._discrete_columns:
            # The row that gives a point its discrete keys is also its first parent, half the time.
            first = rows_of_points(self.n, rows) + len(rows) * self._indices(2, self.n, parents)
        else:
            first = self._indices(count, self.n, parents)
        second = (first + 1 + self._indices(count - 1, self.n, parents)) % count
        mixed = parents.index_select(0, first)
        mixed.lerp_(parents.index_select(0, second), self._random(self.n, 1, like=parents))
        return self.domain.snap(mixed)

    def _parents(self, rows: Tensor) -> Tensor:
        uniform = self.domain.uniform(len(rows), self.generator, like=rows)
        return torch.cat([self.domain.clip(rows), uniform])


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

    def survey(self, x: Any) -> Any:
        return self(x)  # Few enough points that one violator in the pool changes the choice.

    def adapt(self, probe: Probe, x: Any) -> None:
        rows, size = Batch(x, self.domain).rows.to(probe.like), len(self.pool)
        members = torch.arange(size, device=rows.device)
        # Each constraint has its own members, or the one that fails most would hide the rest.
        constraints = members % len(probe.claims.every)
        numbers = self.n + members  # Among all points, which decides each member's row.

        def as_penalised(points: Tensor) -> Tensor:
            return probe.paired(self._with_discrete_keys(points, rows, self.n), numbers)

        pool = self.domain.clip(self.pool.to(rows))
        for _ in range(self.steps):
            step, stride = self._move_lengths(2, size, like=pool)
            lower = probe.unpaired(descend(probe, as_penalised(pool), constraints, step, stride))[0]
            candidates = [pool, lower, self._swapped(pool, rows), self._perturbed(pool)]
            points = torch.cat([as_penalised(each) for each in candidates])
            slopes = _own_slopes(probe, points, constraints.repeat(len(candidates)))
            worst = slopes.view(len(candidates), size).argmin(0)
            pool = torch.stack(candidates).take_along_dim(worst[None, :, None], 0)[0]
        restarts = self._random(size, 1, like=rows) < _RESTARTING_SHARE
        self.pool = torch.where(restarts, self._fresh_points(rows), pool).to(self.pool.dtype)

    def _draw(self, rows: Tensor) -> Tensor:
        return torch.cat([super()._draw(rows), self.domain.clip(self.pool.to(rows))])

    def _move_lengths(self, *shape: int, like: Tensor) -> Tensor:
        return _LONGEST_MOVE * (_SHORTEST_MOVE / _LONGEST_MOVE) ** self._random(*shape, like=like)

    def _swapped(self, pool: Tensor, rows: Tensor) -> Tensor:
        """The pool with some features, or all, taken from fresh points."""
        draws = self._random(len(pool), 1, like=pool)
        share = _MOST_SWAPPED * (_FEWEST_SWAPPED / _MOST_SWAPPED) ** draws
        is_swapped = self._random(*pool.shape, like=pool) < share
        return torch.where(is_swapped, self._fresh_points(rows), pool)

    def _perturbed(self, pool: Tensor) -> Tensor:
        reach = self._move_lengths(len(pool), 1, like=pool) * self.domain.span.to(pool)
        return self.domain.clip(pool + reach * (2 * self._random(*pool.shape, like=pool) - 1))

    def _fresh_points(self, rows: Tensor) -> Tensor:
        count = len(self.pool)
        from_data = self.domain.clip(rows[self._indices(len(rows), count, rows)])
        from_box = self.domain.edgy(count, self.generator, like=rows)
        is_from_data = self._random(count, 1, like=rows) < _SHARE_FROM_DATA
        return torch.where(is_from_data, from_data, from_box)


@torch.no_grad()
def _own_slopes(probe: Probe, points: Tensor, constraints: Tensor) -> Tensor:
    """The slope of `claims.every[constraints[i]]` at `points[i]`."""
    slopes = torch.zeros_like(constraints, dtype=torch.promote_types(points.dtype, torch.float32))
    is_direction = constraints < len(probe.claims)
    if is_direction.any():
        every_slope = Slopes(probe, points[is_direction]).values()
        slopes[is_direction] = every_slope.gather(1, constraints[is_direction, None])[:, 0]
    if (is_shape := ~is_direction).any():
        step = points.new_full((int(is_shape.sum()),), _SHAPE_STEP)
        found = local_slopes(probe, points[is_shape], constraints[is_shape], step)[0]
        slopes[is_shape] = found.to(slopes)
    return slopes
