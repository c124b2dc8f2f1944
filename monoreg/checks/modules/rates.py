"""The violation rates of a module, or of a function of points, on a `Domain`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from monoreg.checks.counts import Rate, share_of
from monoreg.checks.modules.violations import MODULE_CHUNK, Violations
from monoreg.checks.rounding import default_tolerance
from monoreg.checks.search.sweeps import chunk_size
from monoreg.errors import InputError
from monoreg.probing.host import AsWritten, probe_for
from monoreg.probing.probe import Probe, Transform
from monoreg.spec.claims import AnyConstraints, Claims
from monoreg.spec.domain import Domain
from monoreg.spec.layout import Feature

if TYPE_CHECKING:
    import pandas as pd

_SAMPLE = 256  # Uniform points, and rows of each set, on which the methods are chosen.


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
    as_written: AsWritten | None = None,
    sweep_values: Mapping[int, Sequence[float]] | None = None,
) -> dict[str, Rate]:
    """A rate for `n` uniform points, under "random", and one for each of the `sets` of rows.

    Args:
        as_written: gives an array of points as the caller's own columns hold them.
        sweep_values: further values to sweep in some flat columns, such as thresholds of trees.

    The other arguments are those of `violation_rates`, which has checked them.
    """
    claims, sets = Claims(constraints, domain), sets or {}
    call = {"transform": transform, "args": args, "kwargs": kwargs, "as_written": as_written}
    flat = {key: domain.rows(x, f"the {key} rows").detach().cpu() for key, x in sets.items()}
    tally = _Tally(partial(probe_for, model, claims, **call), flat, seed, tolerance, sweep_values)
    with tally.opened() as violations:
        rates = {"random": tally.count_uniform(violations, n)}
        for key, given in sets.items():
            labels = given.index if hasattr(given, "columns") and hasattr(given, "index") else None
            rates[key] = tally.count_rows(violations, key, labels)
    return rates


class _Tally:
    """Counts one model's violations, and can come back later to sweep the same rows."""

    def __init__(
        self,
        new_probe: Callable[[], Probe],
        sets: dict[str, Tensor],
        seed: int,
        tolerance: float | None,
        sweep_values: Mapping[int, Sequence[float]] | None,
    ) -> None:
        self.new_probe, self.sets, self.seed = new_probe, sets, seed
        self.tolerance, self.sweep_values = tolerance, sweep_values or {}

    @contextmanager
    def opened(self) -> Iterator[Violations]:
        """Probes the model, and chooses the methods on a sample that the seed fixes."""
        with self.new_probe() as probe, torch.no_grad():
            self._generator = torch.Generator().manual_seed(self.seed)
            self._paired = _paired(probe, self.sets)
            box, rows = probe.paired_domain, list(self._paired.values())
            sample = [box.uniform(_SAMPLE, self._generator, like=probe.like)]
            sample += [box.clip(each[:_SAMPLE].to(probe.like)) for each in rows]
            yield Violations(probe, torch.cat(sample), rows, self.tolerance, self.sweep_values)

    def count_uniform(self, violations: Violations, count: int) -> Rate:
        probe, size = violations.probe, _chunk_size(violations.probe)
        chunks = (
            probe.paired_domain.uniform(min(size, count - done), self._generator, like=probe.like)
            for done in range(0, count, size)
        )
        return _rate(violations, (violations.at(x, are_real_rows=False) for x in chunks))

    def count_rows(self, violations: Violations, key: str, labels: Any) -> Rate:
        """The rate of one set. Its falls wait until they are read, unless they came for free."""
        claims, falls = violations.probe.claims, []

        def measured() -> Iterator[Tensor]:
            for is_inside, points in self._chunks(violations.probe, key):
                sizes = violations.at(points, are_real_rows=True) if len(points) else None
                if violations.sweeps_all:
                    falls.append(_by_feature(claims, is_inside, sizes))
                if sizes is not None:
                    yield sizes

        rate = _rate(violations, measured())
        if violations.sweeps_all:
            measure = partial(_table, claims, falls, labels)
        else:
            measure = partial(self._sweep_rows, key, labels, violations.sample_scores)
        return replace(rate, outside=len(self.sets[key]) - rate.points, measure_falls=measure)

    def _sweep_rows(self, key: str, labels: Any, scores_then: Tensor) -> "pd.DataFrame":
        with self.opened() as violations:
            change = (violations.sample_scores.double() - scores_then.double()).abs()
            # Ten tolerances leave room for a device that sums in another order at each call.
            if not (change <= 10 * default_tolerance(scores_then)).all():
                raise InputError(
                    "The model has changed since its rates were counted, and a module's `falls` "
                    "are measured when they are first read. Call violation_rates again."
                )
            claims, falls = violations.probe.claims, []
            for is_inside, points in self._chunks(violations.probe, key):
                sizes = violations.along(points) if len(points) else None
                falls.append(_by_feature(claims, is_inside, sizes))
        return _table(claims, falls, labels)

    def _chunks(self, probe: Probe, key: str) -> Iterator[tuple[Tensor, Tensor]]:
        """For each piece of a set, which of its rows lie in the domain, and those rows."""
        for rows in self._paired[key].split(_chunk_size(probe)):
            rows = rows.to(probe.like)
            is_inside = probe.paired_domain.contains(rows)
            yield is_inside, rows[is_inside]


def _chunk_size(probe: Probe) -> int:
    return min(MODULE_CHUNK, chunk_size(probe.like))


def _paired(probe: Probe, sets: dict[str, Tensor]) -> dict[str, Tensor]:
    """Each set of rows with its rows of the further arguments."""
    sizes = [len(rows) for rows in sets.values()]
    if sets:
        wanted = " and then ".join(f"the {len(rows)} {key} rows" for key, rows in sets.items())
        allowed = [sum(sizes), sizes[0]] if len(set(sizes)) == 1 else [sum(sizes)]
        probe.arguments.check_count(allowed, wanted)
    if probe.arguments.count == 1:
        return sets
    return {
        key: probe.paired(rows.to(probe.like.dtype), sum(sizes[:place]))
        for place, (key, rows) in enumerate(sets.items())
    }


def _numbers_by_feature(claims: Claims) -> dict[Feature, list[int]]:
    """For each constrained feature, the places of its inequalities in `claims.every`."""
    stated = [claim.feature for claim in claims.stated]
    stated += [feature for shape in claims.shapes for feature in shape.features]
    numbers: dict[Feature, list[int]] = {feature: [] for feature in stated}
    for number, inequality in enumerate(claims.every):
        for feature in inequality.shape.features:
            numbers[feature].append(number)
    return numbers


def _rate(violations: Violations, chunks: Iterable[Tensor]) -> Rate:
    """Counts the (points, inequalities) sizes of violations in some chunks."""
    claims = violations.probe.claims
    features = _numbers_by_feature(claims)
    constraints: dict[str, list[int]] = {shape.describe(): [] for shape in claims.shapes}
    for number, inequality in enumerate(claims.every):
        constraints.setdefault(inequality.shape.describe(), []).append(number)
    by_feature, by_constraint = Counter[Feature](), Counter[str]()
    total = points = 0
    for sizes in chunks:
        is_wrong = sizes > 0
        points += len(sizes)
        total += int(is_wrong.any(1).sum())
        for feature, numbers in features.items():
            by_feature[feature] += int(is_wrong[:, numbers].any(1).sum())
        for text, numbers in constraints.items():
            by_constraint[text] += int(is_wrong[:, numbers].any(1).sum())
    return Rate(
        violations=total,
        points=points,
        by_feature={feature: share_of(by_feature[feature], points) for feature in features},
        method=" and ".join(violations.methods) or "gradient",
        by_constraint={text: share_of(by_constraint[text], points) for text in constraints},
    )


def _by_feature(claims: Claims, is_inside: Tensor, sizes: Tensor | None) -> Tensor:
    """(rows, features): the largest violation of each feature. NaN for a row outside the domain."""
    features = _numbers_by_feature(claims)
    largest = torch.full((len(is_inside), len(features)), torch.nan, dtype=torch.float64)
    if sizes is not None:
        for place, numbers in enumerate(features.values()):
            largest[is_inside, place] = sizes[:, numbers].amax(1) if numbers else 0.0
    return largest


def _table(claims: Claims, chunks: list[Tensor], labels: Any) -> "pd.DataFrame":
    import pandas as pd

    # A feature such as ("history", 1) is one label, and not two levels.
    columns = pd.Index(list(_numbers_by_feature(claims)), tupleize_cols=False)
    return pd.DataFrame(torch.cat(chunks).numpy(), index=labels, columns=columns)
