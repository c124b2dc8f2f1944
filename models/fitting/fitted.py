"""A fitted model, from raw rows to predictions."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from monoreg.encoding.cells import first_cell, label_of
from monoreg.encoding.columns import Exposure
from monoreg.encoding.encoding import Encoding
from monoreg.errors import InputError
from monoreg.models.fitting.inputs import as_frame, target_values
from monoreg.models.fitting.multi_output import Ordinal, Quantiles
from monoreg.models.fitting.objectives import Objective


@dataclass(eq=False)
class FittedModel:
    """The encoding, the predictor and the objective. Codes are what `read` returns.

    Attributes:
        named: Whether a table's columns are matched by name, and not by position.
        classes: A classifier's labels, in the order in which the constraints favour them.
        reference: The codes that contributions are measured from. Files of format 1 have none.
        reading: How the training file's text was read, as JSON values, if there was a file.
    """

    encoding: Encoding
    objective: Objective
    predictor: Any
    named: bool
    classes: list[Any] | None = None
    reference: np.ndarray | None = None
    reading: Any = None

    @property
    def subject(self) -> str:
        """The response, as a verdict or an axis names it."""
        if self.classes is None:
            return "each quantile" if isinstance(self.objective, Quantiles) else "the prediction"
        if isinstance(self.objective, Ordinal):
            return "each probability of reaching a class"
        positive = self.classes[1]
        named = repr(positive) if isinstance(positive, str) else f"class {label_of(positive)}"
        return f"the probability of {named}"

    @property
    def output_names(self) -> list[str]:
        """A name for each column of `response`."""
        if isinstance(self.objective, Quantiles):
            return [f"quantile {level:.10g}" for level in self.objective.levels]
        if isinstance(self.objective, Ordinal) and self.classes:
            return [f"P(class >= {label_of(each)})" for each in self.classes[1:]]
        return ["prediction"]

    @cached_property
    def exposure(self) -> int | None:
        """The position of the column that the prediction is proportional to."""
        columns = enumerate(self.encoding.columns)
        return next((j for j, column in columns if isinstance(column, Exposure)), None)

    def read(self, x: Any) -> np.ndarray:
        """The float64 codes (rows, columns) of a raw table."""
        if (codes := self.encoding.read_few(x, self.named)) is not None:
            return codes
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
        return checked_target(pd.Series(y), self.classes, type(self.objective))

    def inputs(self, codes: np.ndarray | Tensor) -> Tensor:
        """Codes as the predictor takes them."""
        return self._cast(self.encoding.expand(torch.as_tensor(codes)))

    def outputs(self, codes: np.ndarray | Tensor) -> Tensor:
        """The predictor's outputs (rows, width) in float64, in bounded memory."""
        return self._run(torch.as_tensor(codes), self.inputs)

    def outputs_of(self, inputs: Tensor) -> Tensor:
        """`outputs`, for rows that are encoded already."""
        return self._run(inputs, self._cast)

    def exposures(self, codes: np.ndarray | Tensor) -> np.ndarray:
        """Each row's exposure, or 1."""
        if self.exposure is None:
            return np.ones(len(codes))
        return np.asarray(codes[:, self.exposure])

    def linear(self, codes: np.ndarray | Tensor) -> np.ndarray:
        """The predictions on the link's scale: log odds, logs, or the values themselves."""
        with self._inference_mode():
            values = self.objective.linear(self.outputs(codes)).numpy()
        return values if self.exposure is None else values + np.log(self.exposures(codes))

    def response(self, codes: np.ndarray | Tensor) -> np.ndarray:
        """What the constraints are about: (rows,), or (rows, outputs) as in `output_names`."""
        with self._inference_mode():
            values = self.objective.link(self.outputs(codes)).numpy()
        return values if self.exposure is None else values * self.exposures(codes)

    def losses(self, codes: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each row's loss, for targets from `read_target`."""
        exposure = self.exposures(codes)
        rates = self.objective.scaled(y / exposure).double()
        return self.objective(self.outputs(codes), rates).numpy() * exposure

    def _inference_mode(self) -> AbstractContextManager[Any]:
        """It saves a fifth of the time of one row, but would spoil a tensor that `forward` kept."""
        is_stateless = getattr(self.predictor, "stateless_forward", False)
        return torch.inference_mode() if is_stateless else nullcontext()

    def _cast(self, rows: Tensor) -> Tensor:
        is_module = isinstance(self.predictor, nn.Module)
        return rows.to(next(self.predictor.parameters(), rows)) if is_module else rows

    def _run(self, rows: Tensor, encode: Callable[[Tensor], Tensor]) -> Tensor:
        size, shape = self.encoding.chunk_rows, (len(rows), self.objective.width)
        if len(rows) > size:
            outputs = rows.new_empty(shape, dtype=torch.float64)
            for chunk, part in zip(rows.split(size), outputs.split(size), strict=True):
                part.copy_(self._run(chunk, encode))
            return outputs
        with torch.no_grad():
            outputs = torch.as_tensor(self.predictor(encode(rows)))
        return outputs.reshape(shape).to("cpu", torch.float64)


def checked_target(
    target: pd.Series, classes: list[Any] | None, objective: type[Objective]
) -> np.ndarray:
    """`target_values`, all of which the loss can take."""
    values = target_values(target, classes)
    if (refused := objective.refuses(values)).any():
        raise InputError(
            f"The target {target.name or 'y'!r} has {first_cell(target, refused)}, but the "
            f"{objective.name} loss needs {objective.needs}. Correct or drop such rows."
        )
    return values
