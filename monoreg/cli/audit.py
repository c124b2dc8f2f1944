"""The verb `audit`, which proves or refutes a saved model's constraints."""

import math
from collections.abc import Sequence

import pandas as pd

import monoreg
from monoreg.cli.inputs import FILE_KEYS, ModelInput, load_estimator, settings
from monoreg.errors import InputError

_EXIT_STATUS = {"proved": 0, "refuted": 1, "unknown": 3}


def audit(overrides: Sequence[str]) -> int:
    """Print the verdict on a saved model, and return it as the exit status."""
    given = settings("audit", overrides, model_file=..., input=None, budget="10", **FILE_KEYS)
    budget = float(pd.to_numeric(given["budget"], errors="coerce"))
    if not 0 < budget < math.inf:
        raise InputError(f"budget is {given['budget']!r}. Give a number of seconds above 0.")
    model = load_estimator(given["model_file"])
    rows = None if given["input"] is None else ModelInput(model, given).features()
    verdict = monoreg.audit(model, data=rows, budget=budget)
    print(verdict)
    return _EXIT_STATUS[verdict.status]
