"""How often a model violates its constraints: the rho-hat of Monteiro et al. (2022)."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from monoreg.arguments import check_integer
from monoreg.checks.rounding import RELATIVE, check_tolerance, default_tolerance, spread
from monoreg.checks.search.sweeps import chunk_size, grid, sweep, worst_falls
from monoreg.errors import InputError
from monoreg.probing.probe import Probe, Transform, probe_for
from monoreg.probing.slopes import Slopes, differences
from monoreg.spec.claims import AnyConstraints, Claims
from monoreg.spec.domain import Domain, Feature

_SWEEP = 32
_SAMPLE = 256
_Z = 1.959964


@dataclass(frozen=True)
class Rate:
    """`violations` of `points` violate some constraint. None found is not a proof.

    Attributes:
        by_feature: the share of points that violate along each constrained feature.
        method: "gradient", "sweep", or "gradient and sweep" if it depends on the feature.
    """

    violations: int
    points: int
    by_feature: dict[Feature, float]
    method: str

    @property
    def value(self) -> float:
        """The share of points that violate, in [0, 1]."""
        return self.violations / self.points

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the share."""
        count, total = self.violations, self.points
        centre = (count + _Z**2 / 2) / (total + _Z**2)
        half = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4) / (total + _Z**2)
        return (centre - half if count else 0.0, centre + half if count < total else 1.0)

    def __str__(self) -> str:
        low, high = self.interval
        return (
            f"{self.value:.2%} of {self.points:,} points violate "
            f"(95% interval {low:.2%} to {high:.2%}, by {self.method})"
        )


def violation_rates(
    model: Callable[..., Any],
    constraints: AnyConstraints,
    domain: Domain,
    *,
    train: Any = None,
    test: Any = None,
    n: int = 10_000,
    seed: int = 0,
    tolerance: float | None = None,
    transform: Transform | None = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> dict[str, Rate]:
    """The share of violating points among `n` uniform ones ("random") and the rows given.

    A point violates if a module's slope there, times the feature's range, goes the wrong way by
    more than `tolerance` (default: a millionth of the output's spread). Where there is no slope to
    trust, as for any callable that is not a module, it violates if a sweep across the feature's
    range does. Points are taken in chunks, so memory does not grow with their number.
    """
    check_integer("n", n)
    check_tolerance(tolerance)
    claims = Claims(constraints, domain)
    given = {"train": train, "test": test}
    sets = {key: domain.rows(x, f"the {key} rows") for key, x in given.items() if x is not None}
    generator = torch.Generator().manual_seed(seed)
    probe = probe_for(model, claims, transform=transform, args=args, kwargs=kwargs)
    with probe, torch.no_grad():
        like, size = probe.like, min(2048, chunk_size(probe.like))
        sample = [domain.uniform(_SAMPLE, generator, like=like)]
        sample += [rows[:_SAMPLE].detach().to(like) for rows in sets.values()]
        counter = _Counter(probe, torch.cat(sample), tolerance)
        sizes = (min(size, n - done) for done in range(0, n, size))
        rates = {"random": counter.rate(domain.uniform(k, generator, like=like) for k in sizes)}
        for key, rows in sets.items():
            rates[key] = counter.rate(
                part.to(like, copy=True) for part in rows.detach().split(size)
            )
    return rates


class _Counter:
    """Decides which points violate, by slopes where they can be trusted and else by sweeps."""

    def __init__(self, probe: Probe, sample: Tensor, tolerance: float | None) -> None:
        self.probe, self.claims = probe, probe.claims
        scores = self._scores(sample)
        self.scale = spread(scores)[self.claims.score]
        self.fall_limit = default_tolerance(scores)[self.claims.score]
        self.slope_limit = torch.where(
            self.claims.discrete.to(sample.device), self.fall_limit, RELATIVE * self.scale
        )
        if tolerance is not None:
            self.fall_limit = self.slope_limit = torch.full_like(self.scale, tolerance)
        self.swept = self._needs_sweep(sample)

    def rate(self, chunks: Any) -> Rate:
        features = dict.fromkeys((claim.feature for claim in self.claims.declared), 0)
        violations = points = 0
        for chunk in chunks:
            wrong = self._wrong(chunk).cpu()
            points += len(chunk)
            violations += int(wrong.any(1).sum())
            for feature in features:
                along = self.claims.column == self.claims.domain.index(feature)
                features[feature] += int(wrong[:, along].any(1).sum())
        used = {"gradient": not all(self.swept), "sweep": any(self.swept)}
        method = " and ".join(name for name in used if used[name]) or "gradient"
        return Rate(violations, points, {f: k / points for f, k in features.items()}, method)

    def _wrong(self, points: Tensor) -> Tensor:
        self._scores(points)
        wrong = points.new_zeros(len(points), len(self.claims), dtype=torch.bool)
        if not all(self.swept):
            wrong = self._beyond(self._wrong_slopes, points, self.slope_limit)
        for claim in (k for k, swept in enumerate(self.swept) if swept):
            limit = self.fall_limit[claim, None]
            wrong[:, claim] = self._beyond(self._falls(claim), points, limit)[:, 0]
        return wrong

    def _beyond(self, measure: Callable[[Tensor], Tensor], points: Tensor, limit: Tensor) -> Tensor:
        """Where `measure` exceeds the limit. Borderline points are measured again in float64."""
        sizes = measure(points).double()
        largest = sizes.amax(1)
        close = (sizes > limit).any(1) & (largest < 1e3 * limit.max())
        if close.any() and (exact := self.probe.precisely(measure, points[close])) is not None:
            sizes[close] = exact
        return ~(sizes <= limit)

    def _wrong_slopes(self, points: Tensor) -> Tensor:
        return -Slopes(self.probe, points).values()

    def _falls(self, claim: int) -> Callable[[Tensor], Tensor]:
        def measure(points: Tensor) -> Tensor:
            values = grid(self.claims, claim, _SWEEP, points).expand(len(points), -1)
            return worst_falls(sweep(self._scores, self.claims, claim, points, values))[0][:, None]

        return measure

    def _needs_sweep(self, sample: Tensor) -> list[bool]:
        """For each claim, whether autograd fails, or misses what differences see."""
        if not self.probe.modules or not len(self.claims):
            return [True] * len(self.claims)
        try:
            slopes = Slopes(self.probe, sample)
            values = slopes.values()
        except RuntimeError:
            return [True] * len(self.claims)
        swept = (slopes.by_differences & ~self.claims.discrete).tolist()
        for claim in range(len(self.claims)):
            which = torch.full((_SAMPLE,), claim, device=sample.device)
            seen = differences(self.probe, sample[:_SAMPLE], which, 2e-3)
            given = values[:_SAMPLE, claim]
            missed = (seen < -1e3 * self.fall_limit[claim]) & (given >= 0)
            swept[claim] |= bool(missed.sum() > 2 + (given < 0).sum() / 2)
        return swept

    def _scores(self, points: Tensor) -> Tensor:
        scores = self.probe(points)
        if not scores.isfinite().all():
            row = points[~scores.isfinite().all(1)][0].tolist()
            raise InputError(
                f"The model gives NaN or infinity at {row[:12]}, so it has no slope there. "
                "Check its weights and the domain."
            )
        return scores
