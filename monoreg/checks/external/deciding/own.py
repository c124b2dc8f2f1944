"""Decides one of monoreg's estimators at the end of a pipeline, by its own audit."""

import time
from typing import Any

import numpy as np

from monoreg.checks.external.deciding.base import Final, Task
from monoreg.checks.external.reading.inputs import Form, Inputs
from monoreg.checks.verdict import Audit


class Own(Final):
    """The features are the estimator's codes for its columns. The score is its `response`."""

    tried = "the estimator's own audit"

    def __init__(self, inputs: Inputs, estimator: Any) -> None:
        super().__init__(inputs)
        self.method, self.estimator = "structure", estimator
        self._verdict: Audit | None = None

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return self.estimator.fitted_.response(self.inputs.matrix(rows))[:, None]

    def prove(self, weights: np.ndarray, task: Task) -> str | None:
        inputs, which = self.inputs, self.inputs.of(task.position)
        if obstacle := self.not_understood(which):
            return obstacle
        task.check_time()
        if self._verdict is None:
            self._verdict = self.estimator.audit(budget=max(task.deadline - time.monotonic(), 1e-3))
        verdict, columns = self._verdict, self.estimator.encoding_.columns
        if verdict.status != "proved":
            return "the estimator's own audit gives no proof"
        self.method = verdict.method
        codes = inputs.along({task.position: inputs.ends(task.position)})
        for k in which:
            if inputs.features[k].form == Form.CONSTANT and not np.diff(codes[:, k]).any():
                continue
            steps = np.diff(codes[:, k]) * weights[0]
            kept = columns[k].direction and not getattr(columns[k], "special", None)
            if not (kept and (steps * columns[k].direction >= 0).all()):
                return "the estimator was not fitted to keep that direction"
        return None
