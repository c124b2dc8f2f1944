"""Refutes a model, or proves it.

`audit` only chooses between the engine for modules and the one for table models.
"""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from monoreg.arguments import check_number
from monoreg.checks.conclusion import conclude
from monoreg.checks.external import is_external
from monoreg.checks.modules.auditing import examine_module
from monoreg.checks.rounding import check_tolerance
from monoreg.checks.verdict import Audit
from monoreg.errors import InputError
from monoreg.probing.probe import Transform
from monoreg.spec.claims import AnyConstraints
from monoreg.spec.domain import Domain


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
    """Proves that `model` keeps its constraints on the domain, or finds rows where it does not.

    A proof is about the module in eval mode, with its present weights, in exact arithmetic.
    Falls that its own dtype adds by rounding are reported. Whatever the provers cannot account
    for gives "unknown", never "proved". The model is left as it was.

    Args:
        model: a module; any callable from rows (arrays, or DataFrames if the domain has names)
            to scores; or one of our estimators, which needs no constraints and no domain.
        constraints: `Constraints`, a list of them, or a dict of those for several outputs.
        data: rows to start the search from. They find violations that uniform points miss.
        budget: seconds. The audit ends sooner once it has its answer or has done its planned work.
        tolerance: the largest wrong-way move to put down to rounding. By default a millionth
            of the output's spread, plus four units in the last place.
        transform: applied to what the model returns, such as `lambda y: y.softmax(-1)`.
        args, kwargs: passed on to the model. A tensor with an entry for each row is tried row
            by row. The verdict says whether it holds for any values, or only for these.

    >>> import torch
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
    call: dict[str, Any] = {"transform": transform, "args": args, "kwargs": kwargs}
    if constraints is not None and is_external(model, domain):
        from monoreg.checks.external.auditing import audit_external

        return audit_external(model, constraints, domain, data, budget, seed, tolerance, **call)
    if constraints is None or domain is None:
        raise InputError("Say what to check: audit(model, constraints, domain).")
    settings: dict[str, Any] = {"budget": budget, "seed": seed, "tolerance": tolerance}
    return conclude(examine_module(model, constraints, domain, data=data, **settings, **call))
