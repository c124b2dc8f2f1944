"""Mends a model so that it keeps its constraints, and proves that it does."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from monoreg.arguments import check_integer, check_number
from monoreg.errors import InputError
from monoreg.probing.probe import Transform
from monoreg.repairing.modules import ModuleMethod, repair_module
from monoreg.repairing.result import Repair
from monoreg.spec.claims import AnyConstraints
from monoreg.spec.domain import Domain


def repair(
    model: Any,
    constraints: AnyConstraints | None = None,
    domain: Domain | None = None,
    *,
    data: Any,
    budget: float = 60.0,
    seed: int = 0,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    transform: Transform | None = None,
    method: ModuleMethod = "auto",
) -> Repair:
    """Returns a copy of `model` that is proved to keep its constraints, and is changed little.

    Trees keep their class and their splits, and get new leaf values. A network that the bounds
    can follow keeps its class, and gets new weights. Any other module becomes the backbone of a
    `Constrained` that is taught its outputs. The original is never changed. If no proof can be
    reached, `InputError` says why.

    Args:
        model: An `nn.Module`; trees of LightGBM, XGBoost or scikit-learn, alone or at the end of
            a pipeline; or one of our estimators, which needs no constraints.
        constraints: As for `audit`.
        domain: Where the constraints must hold. By default the smallest box around `data`.
        data: Rows like those that the model will score. No labels are needed.
        budget: Seconds for each audit, of the original and of the result.
        seed: Picks the rows that measure the change, and the points that a network trains on.
        args, kwargs, transform: For a module, as for `audit`.
        method: For a module, "weights" or "constrained" allows only that way of repairing it.

    >>> import numpy as np
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from monoreg import Constraints
    >>> x = np.arange(40.0).reshape(-1, 1)
    >>> tree = DecisionTreeRegressor().fit(x, x[:, 0] + 3 * np.sin(x[:, 0]))
    >>> result = repair(tree, Constraints(increasing=[0]), data=x)
    >>> result.method, result.audit.status
    ('leaves', 'proved')
    """
    check_number("budget", budget)
    check_integer("seed", seed, least=0)
    if data is None:
        raise InputError(
            "repair needs rows, to know which predictions to keep. Give data=, with rows like "
            "those that the model will score. No labels are needed."
        )
    if isinstance(model, nn.Module):
        if constraints is None:
            raise InputError("Say what must hold: repair(model, constraints, domain, data=rows).")
        return repair_module(
            model,
            constraints,
            Domain.from_data(data) if domain is None else domain,
            data,
            budget=budget,
            seed=seed,
            args=args,
            kwargs=kwargs,
            transform=transform,
            method=method,
        )
    if len(args) or kwargs or transform is not None or method != "auto":
        raise InputError(
            "args, kwargs, transform and method are for an nn.Module, and this is a "
            f"{type(model).__name__}. Leave them out."
        )
    # Imported here, so that `import monoreg` loads neither pandas nor scikit-learn.
    from monoreg.repairing.tables import repair_table

    return repair_table(model, constraints, domain, data, budget=budget, seed=seed)
