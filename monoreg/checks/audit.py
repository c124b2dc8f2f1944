"""Refutes a model, or proves it.

`audit` only chooses between the engine for modules and the one for table models.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from monoreg.arguments import check_number
from monoreg.checks.conclusion import conclude
from monoreg.checks.modules.auditing import examine_module
from monoreg.checks.rounding import check_tolerance
from monoreg.checks.tables import is_table_model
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
            A proof by structure and a first search run even if they take longer.
        tolerance: the largest wrong-way move to put down to rounding. By default each row has
            its own: a millionth of its spread along the feature, plus a few last places.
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
    if not isinstance(args, tuple | list):
        raise InputError(f"args is a {type(args).__name__}. Give a tuple, as in args=(value,).")
    options: dict[str, Any] = {"budget": budget, "seed": seed, "tolerance": tolerance}
    options |= {"transform": transform, "args": args, "kwargs": kwargs}
    states_its_constraints = hasattr(model, "table_model") and domain is None
    if is_table_model(model, domain) and (constraints is not None or states_its_constraints):
        from monoreg.checks.tables.engine import audit_table  # It loads pandas.

        return audit_table(model, constraints, domain, data, **options)
    if constraints is None or domain is None:
        raise InputError("Say what to check: audit(model, constraints, domain).")
    return conclude(examine_module(model, constraints, domain, data=data, **options))
