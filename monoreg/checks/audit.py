"""Refutes a model, or proves it."""

import inspect
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

import torch

from monoreg.arguments import check_number
from monoreg.checks.provers.proofs import BoundProof, StructureProof
from monoreg.checks.rounding import check_tolerance
from monoreg.checks.search.monotone import OutOfTime, Search
from monoreg.checks.verdict import Audit
from monoreg.errors import InputError
from monoreg.graph.tracing.capture import capture_for_proof
from monoreg.graph.tracing.stand_in import NotUnderstood
from monoreg.probing.probe import Transform, probe_for
from monoreg.spec.claims import AnyConstraints, Claims
from monoreg.spec.domain import Domain

# The work that one second of budget buys. Counting work keeps a verdict the same on any machine
# that is fast enough; the clock only cuts it short.
_ROUNDS_A_SECOND = 0.3
_BOUND_WORK_A_SECOND = 2e8


def audit(
    model: Any,
    constraints: AnyConstraints | None = None,
    domain: Domain | None = None,
    *,
    data: Any = None,
    budget: float = 10.0,
    seed: int = 0,
    tolerance: float | None = None,
    transform: Transform | None = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Audit:
    """Proves that `model` keeps its constraints on the domain, or finds two rows where it does not.

    A proof is about the module in eval mode, with its present weights, in exact arithmetic: its
    float32 outputs can still wobble by rounding. Whatever the prover cannot account for gives
    "unknown", never "proved". The model is left as it was.

    Args:
        model: a module; any callable from rows (arrays, or DataFrames if the domain has names)
            to scores; or one of our estimators, which needs no constraints and no domain.
        data: rows to start the search from. They find violations that uniform points miss.
        budget: seconds. The audit ends sooner once it has its answer or has run out of ideas.
        tolerance: the largest wrong-way move to put down to rounding. By default a millionth
            of the output's spread, plus four units in the last place.
        transform: applied to what the model returns, such as `lambda y: y.softmax(-1)`.
        args, kwargs: passed on to the model, the same for every row.
    """
    check_number("budget", budget)
    check_tolerance(tolerance)
    if constraints is None and domain is None and hasattr(model, "audit"):
        options = {
            "transform": transform,
            "args": args if len(args) else None,
            "kwargs": kwargs or None,
        }
        options = {name: value for name, value in options.items() if value is not None}
        if refused := [n for n in options if n not in inspect.signature(model.audit).parameters]:
            raise InputError(
                f"The audit of a {type(model).__name__} takes no {refused[0]}. Leave it out, or "
                "audit a function of your own: audit(function, constraints, domain)."
            )
        return model.audit(data=data, budget=budget, seed=seed, tolerance=tolerance, **options)
    if constraints is None or domain is None:
        raise InputError("Say what to check: audit(model, constraints, domain).")
    if not isinstance(args, tuple | list):
        raise InputError(f"args is a {type(args).__name__}. Give a tuple, as in args=(value,).")
    started, claims = time.monotonic(), Claims(constraints, domain)
    rows = None if data is None else domain.rows(data, "the data").detach()
    probe = probe_for(model, claims, transform=transform, args=args, kwargs=kwargs)
    with probe, torch.no_grad():
        inquiry = _Inquiry(Search(probe, rows, seed, tolerance, started + budget), budget)
        inquiry.run()
    found = inquiry.search.counterexamples
    proof = None if found else inquiry.proof
    sides = zip(domain.low.tolist(), domain.high.tolist(), strict=True)
    return Audit(
        status="refuted" if found else "proved" if proof else "unknown",
        method=proof or "search",
        claims=claims.declared,
        box={domain.feature(column): side for column, side in enumerate(sides)},
        everywhere=bool(proof) and inquiry.everywhere and not (args or kwargs),
        outside=0 if rows is None else int((~domain.contains(rows)).sum()),
        counterexamples=found,
        tried=tuple(inquiry.tried),
        obstacles=() if proof else tuple(inquiry.obstacles),
        tolerance=float(inquiry.search.tolerance.max()),
        seconds=time.monotonic() - started,
        subject="the output" if claims.outputs == (None,) else "the model",
        levels={domain.feature(c): tuple(each.tolist()) for c, each in domain.discrete.items()},
        dtype=str(probe.like.dtype).removeprefix("torch."),
        arguments="given" if args or kwargs else None,
    )


class _Inquiry:
    """The steps of one audit, cheapest first."""

    def __init__(self, search: Search, budget: float) -> None:
        self.search, self.probe, self.claims, self.budget = (
            search,
            search.probe,
            search.claims,
            budget,
        )
        self.proof: Literal["structure", "bounds"] | None = None
        self.everywhere = False
        self.bounds: BoundProof | None = None
        self.tried: list[str] = []
        self.obstacles: list[str] = []

    def run(self) -> None:
        if not len(self.claims):
            self.proof = "structure"
            return
        self._prove_at_once()
        try:
            # Even a proved model gets a glance: a counterexample outranks a proof.
            self.search.glance()
            self._search_and_split()
        except OutOfTime:
            self.obstacles.append(f"the budget of {self.budget:g} seconds ran out")
        self.tried.append(f"a search over {self.search.calls:,} points")
        if self.bounds is not None:
            self._report(self.bounds)
        if self.search.saw_nan:
            self.proof = None
            self.obstacles.append("the model gives NaN or infinity at some points of the box")

    @property
    def _settled(self) -> bool:
        proved = self.proof is not None or (self.bounds is not None and self.bounds.done)
        return proved or any(self.search.found.values())

    def _prove_at_once(self) -> None:
        try:
            graph = capture_for_proof(self.probe, self.search.sample)
        except NotUnderstood as error:
            self.obstacles.append(f"no proof was possible, since {error}")
            return
        structure = StructureProof(graph, self.claims, self.probe.like.device)
        self.tried.append("the signs of the weights")
        if not structure.open.any():
            self.proof, self.everywhere = "structure", structure.everywhere
            return
        self.obstacles.append(structure.obstacle())
        if graph.constrained_layer is None:
            self.bounds = BoundProof(graph, self.claims, structure.open, self.probe.like)
            with suppress(OutOfTime):
                self.bounds.advance(self.search.across)

    def _search_and_split(self) -> None:
        for number in range(math.ceil(self.budget * _ROUNDS_A_SECOND)):
            if self._settled:
                return
            self.search.round(number)
            if number == 0 and self.bounds is not None:
                self._split(self.bounds)

    def _split(self, bounds: BoundProof) -> None:
        """Splits until the work is spent, or until the share proved shows that it will be."""
        limit = self.budget * _BOUND_WORK_A_SECOND / bounds.cost
        while not self._settled and bounds.boxes < limit * max(1 / 8, bounds.share):
            self.search.check_time()
            bounds.advance(self.search.across)

    def _report(self, bounds: BoundProof) -> None:
        self.tried.append(f"bounds on the slopes over {bounds.boxes:,} parts of the box")
        if bounds.done:
            # A feature with one level was not checked, and may have room to move within the box.
            domain, skipped = self.claims.domain, {*self.claims.declared} - {*self.claims.listed}
            covered = not any(domain.span[domain.index(claim.feature)] for claim in skipped)
            self.proof, self.everywhere = "bounds", covered and bounds.graph.clips_to(bounds.box)
        elif not any(self.search.found.values()):
            share = math.floor(1000 * bounds.share) / 10
            self.obstacles.append(f"the bounds proved only {min(share, 99.9):g}% of the box")
