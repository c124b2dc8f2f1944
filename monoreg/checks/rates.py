"""How often a model violates its constraints: the rho-hat of Monteiro et al. (2022)."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from monoreg.arguments import check_integer
from monoreg.checks.external import is_external
from monoreg.checks.rounding import check_tolerance
from monoreg.checks.search.sweeps import chunk_size
from monoreg.checks.violations import MODULE_CHUNK, Violations
from monoreg.errors import InputError
from monoreg.probing.probe import Probe, Transform, probe_for
from monoreg.spec.claims import AnyConstraints, Claims
from monoreg.spec.domain import Domain
from monoreg.spec.layout import Feature

_SAMPLE = 256
_Z = 1.959964


@dataclass(frozen=True)
class Rate:
    """`violations` of `points` violate some constraint. None found is not a proof.

    Attributes:
        by_feature: the share of points that violate along each constrained feature.
        method: "gradient", "differences" or "sweep", or several of them joined by "and".
        outside: how many given rows lie outside the domain. They are not among the `points`.
        by_constraint: the share of points that violate each constraint, which is given in words.

    >>> print(Rate(5, 100, {"age": 0.05}, "gradient"))
    5.00% of 100 points violate (95% interval 2.15% to 11.18%, by gradient)
    """

    violations: int
    points: int
    by_feature: dict[Feature, float]
    method: str
    outside: int = 0
    by_constraint: dict[str, float] = field(default_factory=dict, repr=False)

    @property
    def value(self) -> float:
        """The share of points that violate, in [0, 1]. NaN if no row lies in the domain."""
        return _share(self.violations, self.points)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the share."""
        count, total = self.violations, self.points
        centre = (count + _Z**2 / 2) / (total + _Z**2)
        half = _Z * math.sqrt(_share(count * (total - count), total) + _Z**2 / 4) / (total + _Z**2)
        return (centre - half if count else 0.0, centre + half if count < total else 1.0)

    def __str__(self) -> str:
        if not self.points:
            return f"None of the {self.outside:,} rows lies in the domain"
        low, high = self.interval
        return (
            f"{self.value:.2%} of {self.points:,} points violate "
            f"(95% interval {low:.2%} to {high:.2%}, by {self.method})"
        ) + f"; rows left out as outside the domain: {self.outside:,}" * bool(self.outside)


def violation_rates(
    model: Any,
    constraints: AnyConstraints,
    domain: Domain | None = None,
    *,
    data: Any = None,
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

    A point violates a direction if a module's slope there, times the feature's range, goes the
    wrong way by more than `tolerance` (default: a millionth of the output's spread). It violates
    another shape if the points around it do. Where there is no slope to trust, as for any callable
    that is not a module, it violates if a sweep across the feature's range does. Points are taken
    in chunks, so memory does not grow with their number.

    Args:
        domain: for a fitted estimator or a function, by default the smallest one around the rows,
            with their text, categories and missing values.
        data, train, test: sets of rows. Each gets a rate under that name.
        args, kwargs: passed on to the model. One that has a row for each row of `train` or `test`
            follows those rows. With both, it has the rows of `train` and then those of `test`.

    >>> from monoreg import Constraints, Domain
    >>> rates = violation_rates(torch.nn.GELU(), Constraints(increasing=[0]), Domain([-2], [2]))
    >>> round(rates["random"].value, 1)
    0.3
    """
    check_integer("n", n)
    check_tolerance(tolerance)
    given = {k: x for k, x in {"data": data, "train": train, "test": test}.items() if x is not None}
    if is_external(model, domain):
        from monoreg.checks.external.rates import rates_external

        call = {"transform": transform, "args": args, "kwargs": kwargs}
        options = {"n": n, "seed": seed, "tolerance": tolerance}
        return rates_external(model, constraints, domain, given, call, **options)
    if domain is None:
        raise InputError("Give a module's domain too, such as Domain.from_data(x).")
    claims = Claims(constraints, domain)
    sets = {k: domain.rows(x, f"the {k} rows").detach() for k, x in given.items()}
    generator = torch.Generator().manual_seed(seed)
    probe = probe_for(model, claims, transform=transform, args=args, kwargs=kwargs)
    with probe, torch.no_grad():
        like, size, box = probe.like, min(MODULE_CHUNK, chunk_size(probe.like)), probe.paired_domain
        sets = _paired(probe, sets)
        sample = [box.uniform(_SAMPLE, generator, like=like)]
        sample += [box.clip(rows[:_SAMPLE].to(like)) for rows in sets.values()]
        violations = Violations(probe, torch.cat(sample), list(sets.values()), tolerance)
        sizes = (min(size, n - done) for done in range(0, n, size))
        rates = {"random": _rate(violations, (box.uniform(k, generator, like=like) for k in sizes))}
        for key, rows in sets.items():
            chunks = (part.to(like) for part in rows.split(size))
            rates[key] = _rate(violations, (x[box.contains(x)] for x in chunks), len(rows))
    return rates


def _paired(probe: Probe, sets: dict[str, Tensor]) -> dict[str, Tensor]:
    """Each set of rows with its rows of the further arguments."""
    sizes = [len(rows) for rows in sets.values()]
    if sets:
        wanted = " and then ".join(f"the {len(rows)} {key} rows" for key, rows in sets.items())
        probe.arguments.check_count([sum(sizes), *sizes * (len(set(sizes)) == 1)], wanted)
    if probe.arguments.count == 1:
        return sets
    return {
        key: probe.paired(rows.to(probe.like.dtype), sum(sizes[:place]))
        for place, (key, rows) in enumerate(sets.items())
    }


def _rate(violations: Violations, chunks: Iterable[Tensor], given: int = 0) -> Rate:
    claims = violations.probe.claims
    stated = [claim.feature for claim in claims.stated]
    stated += [feature for shape in claims.shapes for feature in shape.features]
    features = {feature: list[int]() for feature in stated}
    constraints = {shape.describe(): list[int]() for shape in claims.shapes}
    for number, inequality in enumerate(claims.every):
        constraints.setdefault(inequality.shape.describe(), []).append(number)
        for feature in inequality.shape.features:
            features[feature].append(number)
    along, against = Counter[Feature](), Counter[str]()
    total = points = 0
    for chunk in filter(len, chunks):
        wrong = violations(chunk).cpu()
        points += len(chunk)
        total += int(wrong.any(1).sum())
        along.update({key: int(wrong[:, ks].any(1).sum()) for key, ks in features.items()})
        against.update({key: int(wrong[:, ks].any(1).sum()) for key, ks in constraints.items()})
    return Rate(
        violations=total,
        points=points,
        by_feature={key: _share(along[key], points) for key in features},
        method=" and ".join(violations.methods) or "gradient",
        outside=max(0, given - points),
        by_constraint={key: _share(against[key], points) for key in constraints},
    )


def _share(part: int, whole: int) -> float:
    return part / whole if whole else math.nan
