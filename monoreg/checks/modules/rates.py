"""The violation rates of a module, or of a function of points, on a `Domain`."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from monoreg.checks.counts import Rate, share_of
from monoreg.checks.modules.violations import MODULE_CHUNK, Violations
from monoreg.checks.search.sweeps import chunk_size
from monoreg.probing.probe import Probe, Transform, probe_for
from monoreg.spec.claims import AnyConstraints, Claims
from monoreg.spec.domain import Domain
from monoreg.spec.layout import Feature

_SAMPLE = 256


def module_rates(
    model: Callable[..., Any],
    constraints: AnyConstraints,
    domain: Domain,
    sets: Mapping[str, Any] | None = None,
    *,
    n: int = 10_000,
    seed: int = 0,
    tolerance: float | None = None,
    transform: Transform | None = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> dict[str, Rate]:
    """A rate for `n` uniform points, under "random", and one for each of the `sets` of rows.

    The other arguments are those of `violation_rates`, which has checked them.
    """
    claims = Claims(constraints, domain)
    flat = {k: domain.rows(x, f"the {k} rows").detach() for k, x in (sets or {}).items()}
    generator = torch.Generator().manual_seed(seed)
    probe = probe_for(model, claims, transform=transform, args=args, kwargs=kwargs)
    with probe, torch.no_grad():
        like, size, box = probe.like, min(MODULE_CHUNK, chunk_size(probe.like)), probe.paired_domain
        flat = _paired(probe, flat)
        sample = [box.uniform(_SAMPLE, generator, like=like)]
        sample += [box.clip(rows[:_SAMPLE].to(like)) for rows in flat.values()]
        violations = Violations(probe, torch.cat(sample), list(flat.values()), tolerance)
        sizes = (min(size, n - done) for done in range(0, n, size))
        rates = {"random": _rate(violations, (box.uniform(k, generator, like=like) for k in sizes))}
        for key, rows in flat.items():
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
        by_feature={key: share_of(along[key], points) for key in features},
        method=" and ".join(violations.methods) or "gradient",
        outside=max(0, given - points),
        by_constraint={key: share_of(against[key], points) for key in constraints},
    )
