"""A fitted model, from raw rows to predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from monoreg.encoding.encoding import Encoding
from monoreg.errors import InputError
from monoreg.models.fitting.inputs import as_frame, target_values
from monoreg.models.fitting.objectives import Objective

_CHUNK = 8192


@dataclass(eq=False)
class FittedModel:
    """The encoding, the predictor and the objective. Codes are what `read` returns.

    Attributes:
        named: Whether a table's columns are matched by name, and not by position.
        classes: A classifier's labels, in the order in which the constraints favour them.
    """

    encoding: Encoding
    objective: Objective
    predictor: Any
    named: bool
    classes: list[Any] | None = None

    @property
    def subject(self) -> str:
        """The response, as a verdict or an axis names it."""
        if self.classes is None:
            return "the prediction"
        named = "" if isinstance(self.classes[1], str) else "class "
        return f"the probability of {named}{self.classes[1]!r}"

    def read(self, x: Any) -> np.ndarray:
        """The float64 codes (rows, columns) of a raw table."""
        frame, names = as_frame(x), self.encoding.names
        if not (self.named and hasattr(x, "columns")):
            if frame.shape[1] != len(names):
                kind = "MonotoneRegressor" if self.classes is None else "MonotoneClassifier"
                raise InputError(
                    f"X has {frame.shape[1]} features, but {kind} is expecting {len(names)} "
                    "features as input."
                )
            frame = frame.set_axis(names, axis=1)
        return self.encoding.read(frame)

    def read_target(self, y: Any) -> np.ndarray:
        """Raw targets as float64: the value, or the class's position in `classes`."""
        return target_values(pd.Series(y), self.classes)

    def inputs(self, codes: np.ndarray | Tensor) -> Tensor:
        """Codes as the predictor takes them."""
        rows = self.encoding.expand(torch.as_tensor(codes))
        is_module = isinstance(self.predictor, nn.Module)
        return rows.to(next(self.predictor.parameters(), rows)) if is_module else rows

    def outputs(self, codes: np.ndarray | Tensor) -> Tensor:
        """The predictor's outputs (rows, width) in float64, in bounded memory."""
        chunks = torch.as_tensor(codes).split(_CHUNK)
        with torch.no_grad():
            outputs = [torch.as_tensor(self.predictor(self.inputs(chunk))) for chunk in chunks]
        return torch.cat(outputs).reshape(len(codes), self.objective.width).to("cpu", torch.float64)

    def linear(self, codes: np.ndarray | Tensor) -> np.ndarray:
        """The predictions on the link's scale: log odds, logs, or the values themselves."""
        return self.objective.linear(self.outputs(codes)).numpy()

    def response(self, codes: np.ndarray | Tensor) -> np.ndarray:
        """What the constraints are about: the value, or the positive class's probability."""
        return self.objective.link(self.outputs(codes)).numpy()

    def losses(self, codes: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each row's loss, for targets from `read_target`."""
        return self.objective(self.outputs(codes), self.objective.scaled(y).double()).numpy()
