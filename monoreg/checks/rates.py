"""How often a model violates its constraints: the rho-hat of Monteiro et al. (2022).

`violation_rates` only chooses between the engine for modules and the one for table models.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from monoreg.arguments import check_integer
from monoreg.checks.counts import Rate
from monoreg.checks.modules.rates import module_rates
from monoreg.checks.rounding import check_tolerance
from monoreg.checks.tables import is_table_model
from monoreg.errors import InputError
from monoreg.probing.probe import Transform
from monoreg.spec.claims import AnyConstraints
from monoreg.spec.domain import Domain


def violation_rates(
    model: Any,
    constraints: AnyConstraints | None = None,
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
    wrong way by more than `tolerance` (default: a millionth of the row's own spread along the
    feature). It violates another shape if the points around it do. Where there is no slope to
    trust, as for any callable that is not a module, it violates if a sweep across the feature's
    range does. Points go through the model in chunks.

    Args:
        constraints: as for `audit`. One of our estimators needs none.
        domain: for a fitted estimator or a function, by default the smallest one around the rows,
            with their text, categories and missing values.
        data, train, test: sets of rows. Each gets a rate under that name, with its rows' `falls`.
        args, kwargs: passed on to the model. One that has a row for each row of `train` or `test`
            follows those rows. With both, it has the rows of `train` and then those of `test`.

    >>> import torch
    >>> from monoreg import Constraints, Domain
    >>> rates = violation_rates(torch.nn.GELU(), Constraints(increasing=[0]), Domain([-2], [2]))
    >>> round(rates["random"].value, 1)
    0.3
    """
    check_integer("n", n)
    check_tolerance(tolerance)
    given = {k: x for k, x in {"data": data, "train": train, "test": test}.items() if x is not None}
    options: dict[str, Any] = {"n": n, "seed": seed, "tolerance": tolerance}
    options |= {"transform": transform, "args": args, "kwargs": kwargs}
    states_its_constraints = hasattr(model, "table_model") and domain is None
    if constraints is None and not states_its_constraints:
        raise InputError("Say what to count: violation_rates(model, constraints, domain).")
    if is_table_model(model, domain):
        from monoreg.checks.tables.rates import table_rates  # It loads pandas.

        return table_rates(model, constraints, domain, given, **options)
    if constraints is None or domain is None:
        raise InputError("Give a module's domain too, such as Domain.from_data(x).")
    return module_rates(model, constraints, domain, given, **options)
