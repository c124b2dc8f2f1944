"""Decides a linear model, in which each column's features add up to a curve of that column."""

import numpy as np

from monoreg.checks.external.deciding.base import Final, Task
from monoreg.checks.external.reading.inputs import Form, Inputs


class Linear(Final):
    """Scores are `features @ coefficients + intercept`."""

    tried = "the signs of the coefficients"

    def __init__(self, inputs: Inputs, coefficients: np.ndarray, intercept: np.ndarray) -> None:
        super().__init__(inputs)
        self.method = "structure"
        self.coefficients, self.intercept = coefficients, intercept

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return self.inputs.matrix(rows) @ self.coefficients + self.intercept

    def prove(self, weights: np.ndarray, task: Task) -> str | None:
        inputs, coefficients = self.inputs, self.coefficients @ weights
        which = [k for k in inputs.of(task.position) if coefficients[k] != 0]
        if obstacle := self.not_understood(which):
            return obstacle
        ends = inputs.ends(task.position)
        terms = np.diff(inputs.along({task.position: ends})[:, which], axis=0) * coefficients[which]
        # Within a piece, only the affine terms are known to offset one another all along it.
        affine = np.array([inputs.features[k].form <= Form.AFFINE for k in which], bool)
        within = np.c_[terms[::2, ~affine], terms[::2, affine].sum(1)]
        if (within >= 0).all() and (terms[1::2].sum(1) >= 0).all():
            return None
        rows, worst = inputs.schema.sample(32, task.random), int(terms.sum(1).argmin())
        if terms[worst].sum() < 0:
            task.refutes(rows, ends[worst : worst + 2], exact=True)
        task.refutes(rows, inputs.schema.grid(task.position, 64))
        return "the linear model has a term that goes the wrong way"

    def holds_everywhere(self, weights: np.ndarray, task: Task) -> bool:
        signs, coefficients = self.inputs.directions(task.position), self.coefficients @ weights
        return signs is not None and all(s * coefficients[k] >= 0 for k, s in signs.items())
