"""Refutes a model, or proves it."""

import inspect
import math
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from monoreg.arguments import check_number
from monoreg.checks.external import is_external
from monoreg.checks.provers.base import Attempt, Problem, Prover
from monoreg.checks.provers.bounds import by_bounds
from monoreg.checks.provers.structure import by_structure
from monoreg.checks.rounding import check_tolerance
from monoreg.checks.search.monotone import OutOfTime, Search
from monoreg.checks.verdict import Audit
from monoreg.errors import InputError
from monoreg.graph.tracing.capture import capture_for_proof
from monoreg.graph.tracing.tracer import Unsupported
from monoreg.probing.probe import Transform, probe_for
from monoreg.spec.claims import AnyConstraints, Claims
from monoreg.spec.domain import Domain

# The work that one second of budget buys. Counting work keeps a verdict the same on any machine
# that is fast enough; the clock only cuts it short.
_ROUNDS_A_SECOND = 0.3
# The quick provers run before the search, and the slow ones after its first round.
_QUICK: list[Prover] = [by_structure, partial(by_bounds, work_a_second=0)]
_SLOW: list[Prover] = [partial(by_bounds, work_a_second=2e8)]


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
    float32 outputs can still vary by rounding. Whatever the prover cannot account for gives
    "unknown", never "proved". The model is left as it was.

    Args:
        model: a module; any callable from rows (arrays, or DataFrames if the domain has names)
            to scores; or one of our estimators, which needs no constraints and no domain.
        data: rows to start the search from. They find violations that uniform points miss.
        budget: seconds. The audit ends sooner once it has its answer or has done its planned work.
        tolerance: the largest wrong-way move to put down to rounding. By default a millionth
            of the output's spread, plus four units in the last place.
        transform: applied to what the model returns, such as `lambda y: y.softmax(-1)`.
        args, kwargs: passed on to the model, the same for every row.

    >>> from monoreg import Constraints, Domain
    >>> audit(torch.nn.Tanh(), Constraints(increasing=[0]), Domain([0], [1])).status
    'proved'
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
    if not isinstance(args, tuple | list):
        raise InputError(f"args is a {type(args).__name__}. Give a tuple, as in args=(value,).")
    if constraints is not None and is_external(model, domain):
        from monoreg.checks.external.auditing import audit_external

        call = {"transform": transform, "args": args, "kwargs": kwargs}
        return audit_external(model, constraints, domain, data, budget, seed, tolerance, **call)
    if constraints is None or domain is None:
        raise InputError("Say what to check: audit(model, constraints, domain).")
    started, claims = time.monotonic(), Claims(constraints, domain)
    rows = None if data is None else domain.rows(data, "the data").detach()
    probe = probe_for(model, claims, transform=transform, args=args, kwargs=kwargs)
    with probe, torch.no_grad():
        search = Search(probe, rows, seed, tolerance, started + budget)
        attempts, open, obstacles = _decide(search, budget)
    found = search.counterexamples
    if search.saw_nan:
        obstacles.append("the model gives NaN or infinity at some points of the box")
    proof = None
    if not (found or open.any() or search.saw_nan):
        proof = [*attempts.values(), Attempt("structure", "", open)][len(attempts) - 1]
    blocked = [a.obstacle for a in attempts.values() if a.method == "structure" or not found]
    sides = zip(domain.low.tolist(), domain.high.tolist(), strict=True)
    return Audit(
        status="refuted" if found else "proved" if proof else "unknown",
        method=proof.method if proof else "search",
        claims=claims.declared,
        box={domain.feature(column): side for column, side in enumerate(sides)},
        everywhere=proof is not None and proof.everywhere and not (args or kwargs),
        outside=0 if rows is None else int((~domain.contains(rows)).sum()),
        counterexamples=found,
        tried=(*(a.tried for a in attempts.values()), f"a search over {search.calls:,} points"),
        obstacles=() if proof else (*blocked, *obstacles),
        tolerance=float(search.tolerance.max()),
        seconds=time.monotonic() - started,
        subject="the output" if claims.outputs == (None,) else "the model",
        levels={domain.feature(c): tuple(each.tolist()) for c, each in domain.discrete.items()},
        dtype=str(probe.like.dtype).removeprefix("torch."),
        arguments="given" if args or kwargs else None,
    )


def _decide(search: Search, budget: float) -> tuple[dict[str, Attempt], Tensor, list[str]]:
    """Each method's last attempt, which claims are left open, and any other obstacles."""
    attempts: dict[str, Attempt] = {}
    open, obstacles, problem = torch.ones(len(search.claims), dtype=torch.bool), [], None

    def run(provers: list[Prover]) -> None:
        for prover in provers:
            pending = open.any() and not search.counterexamples
            if problem and pending and (attempt := prover(problem, open)):
                attempts[attempt.method] = attempt
                open[attempt.proved] = False

    if not open.any():
        return attempts, open, obstacles
    try:
        problem = Problem(capture_for_proof(search.probe, search.sample), search, budget)
    except Unsupported as error:
        obstacles.append(f"no proof was possible, since {error}")
    try:
        run(_QUICK)
        search.glance()  # Even for a proved model: a counterexample outranks a proof.
        for number in range(math.ceil(budget * _ROUNDS_A_SECOND)):
            if open.any() and not search.counterexamples:
                search.round(number)
                run([] if number else _SLOW)
    except OutOfTime:
        obstacles.append(f"the budget of {budget:g} seconds ran out")
    return attempts, open, obstacles
