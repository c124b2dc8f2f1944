"""One generated model, and the claims that the audit is asked to decide."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from generated.tables import RandomTable, happens


@dataclass
class Case:
    """A model with its table. It is audited in Python, or as a `file` through the command.

    Attributes:
        score: The audited output for each row, from the model's own library and not from monoreg.
        recipe: How the model was made. It is printed only if needed, as a pipeline prints slowly.
        output: The class or output that the claims are about, if it is not the default one.
        as_array: Whether the model takes an array, in which columns go by position.
        in_float32: Whether the model rounds to float32 though no column does.
    """

    table: RandomTable
    score: Callable[[pd.DataFrame], np.ndarray]
    recipe: object
    model: object = None
    file: Path | None = None
    output: object = None
    as_array: bool = False
    in_float32: bool = False


def random_claims(random, case):
    """A direction for one or two columns: mostly that of the target, and sometimes the other."""
    names = list(case.table.signs)
    chosen = random.permutation(names)[: 1 + happens(random, 0.3)]
    return {
        str(name): case.table.signs[name] * (-1 if happens(random, 0.1) else 1) for name in chosen
    }


def given_rows(random, table):
    """The rows that set the audit's domain: all of them, or so few that most values are absent."""
    return table.rows.head(15) if happens(random, 0.2) else table.rows


def estimator_score(model, output=None):
    """The output of a scikit-learn estimator that the audit is documented to check."""

    def score(rows):
        for method in ("predict_proba", "decision_function", "predict"):
            if hasattr(model, method):
                values = np.asarray(getattr(model, method)(rows), dtype=float)
                return values if values.ndim == 1 else values[:, -1 if output is None else output]
        raise TypeError(f"{model} cannot predict")

    return score
