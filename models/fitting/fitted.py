"""A fitted model, from raw rows to predictions."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from monoreg.encoding.columns import ColumnEncoder, NumberEncoder
from monoreg.encoding.encoding import Encoding
from monoreg.errors import InputError
from monoreg.frontends.own import describe_predictor, encoded_features, with_exposure
from monoreg.ir.model import TableModel
from monoreg.ir.parts import OpaquePart
from monoreg.ir.terms import Link, Term
from monoreg.models.fitting.inputs import as_frame, target_values
from monoreg.models.fitting.learner import Predictor
from monoreg.models.fitting.multi_output import Ordinal, Quantiles
from monoreg.models.fitting.objectives import Objective
from monoreg.probing.devices import CPU, default_device
from monoreg.probing.patches import find_patch
from monoreg.schema.cells import first_cell
from monoreg.schema.levels import label_of
from monoreg.spec.constraints import Constraints
from monoreg.training.threads import threads_for

_FEW_ROWS = 4  # torch starts no threads for so few, and changing their number takes time.
_ROWS_IN_A_PRODUCT = 1024  # The networks multiply about this many rows at a time.


@dataclass(eq=False)
class FittedModel:
    """The encoding, the predictor and the objective. Codes are what `read` returns.

    Attributes:
        named: Whether a table's columns are matched by name, and not by position.
        reference: The codes (rows, columns) that contributions are measured from.
        classes: A classifier's labels, in the order in which the constraints favour them.
    """

    encoding: Encoding
    objective: Objective
    predictor: Predictor
    named: bool
    reference: np.ndarray
    classes: list[Hashable] | None = None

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

    @property
    def encoders(self) -> Sequence[ColumnEncoder]:
        """Each raw column, with its constraint."""
        return self.encoding.encoders

    @property
    def exposure(self) -> int | None:
        """The position of the column that the prediction is proportional to."""
        return self.encoding.exposure

    def read(self, x: object) -> np.ndarray:
        """The float64 codes (rows, columns) of a raw table."""
        return read_codes(self.encoding, self.named, self.classes is not None, x)

    def read_target(self, y: Any) -> np.ndarray:
        """Raw targets as float64: the value, or the class's position in `classes`."""
        return checked_target(pd.Series(y), self.classes, type(self.objective))

    def inputs(self, codes: np.ndarray | Tensor) -> Tensor:
        """Codes as the predictor takes them."""
        return self._cast(self.encoding.expand(torch.as_tensor(codes, device="cpu")))

    def outputs(self, codes: np.ndarray | Tensor) -> Tensor:
        """The predictor's outputs (rows, width) in float64, in bounded memory."""
        return self._run(torch.as_tensor(codes, device="cpu"), self.inputs)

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

    def table_model(self) -> TableModel:
        """The model as data, which is what the audit and the exports read."""
        turns = {
            position: encoder.turn
            for position, encoder in enumerate(self.encoding.encoders)
            if isinstance(encoder, NumberEncoder) and encoder.turn is not None
        }
        return TableModel(
            self.encoding.schema,
            self._response_term(),
            constraints=self._constraints_on_columns(),
            turns=turns,
            subject=self.subject,
            output_names=tuple(self.output_names),
        )

    def _response_term(self) -> Term:
        features, objective = encoded_features(self.encoding, self.read), self.objective
        if patch := find_patch(self) or find_patch(objective, methods=("linear", "link")):
            return OpaquePart(features, patch, objective.width, is_patched=True)
        scores = describe_predictor(self.predictor, features, objective.width)
        rate = Link(scores, objective.link_name, objective.link, "joint", objective.width)
        return rate if self.exposure is None else with_exposure(rate, self.exposure, self.read)

    def _constraints_on_columns(self) -> Constraints:
        encoders = self.encoding.encoders
        return Constraints(
            increasing=[each.name for each in encoders if each.direction > 0],
            decreasing=[each.name for each in encoders if each.direction < 0],
            valley=[each.name for each in encoders if each.shape == "valley"],
            peak=[each.name for each in encoders if each.shape == "peak"],
            convex=[each.name for each in encoders if each.curvature > 0],
            concave=[each.name for each in encoders if each.curvature < 0],
        )

    def _inference_mode(self) -> AbstractContextManager[object]:
        """It saves a fifth of the time of one row, but would spoil a tensor that `forward` kept."""
        is_stateless = getattr(self.predictor, "stateless_forward", False)
        return torch.inference_mode() if is_stateless else nullcontext()

    def _threads(self, rows: int) -> AbstractContextManager[object]:
        if rows <= _FEW_ROWS or not isinstance(self.predictor, nn.Module):
            return nullcontext()
        weights = sum(each.numel() for each in self.predictor.parameters())
        return threads_for(weights * min(rows, _ROWS_IN_A_PRODUCT))

    def _cast(self, rows: Tensor) -> Tensor:
        if isinstance(self.predictor, nn.Module):
            return rows.to(next(self.predictor.parameters(), rows))
        return rows

    def _run(self, rows: Tensor, encode: Callable[[Tensor], Tensor]) -> Tensor:
        size, width = self.encoding.chunk_rows, self.objective.width

        def score(chunk: Tensor) -> Tensor:
            outputs = torch.as_tensor(self.predictor(encode(chunk)))
            return outputs.reshape(len(chunk), width).cpu().double()

        with torch.no_grad(), default_device(CPU), self._threads(len(rows)):
            if len(rows) <= size:
                return score(rows)
            outputs = torch.empty(len(rows), width, dtype=torch.float64)
            for chunk, part in zip(rows.split(size), outputs.split(size), strict=True):
                part.copy_(score(chunk))
            return outputs


def read_codes(encoding: Encoding, by_name: bool, is_classifier: bool, x: object) -> np.ndarray:
    """The codes of a raw table. One that has no column names is read by position."""
    if (codes := encoding.read_few(x, by_name)) is not None:
        return codes
    frame, names = as_frame(x), encoding.names
    if not (by_name and hasattr(x, "columns")):
        if frame.shape[1] != len(names):
            estimator = "MonotoneClassifier" if is_classifier else "MonotoneRegressor"
            raise InputError(
                f"X has {frame.shape[1]} features, but {estimator} is expecting {len(names)} "
                "features as input."
            )
        frame = frame.set_axis(names, axis=1)
    return encoding.read(frame)


def checked_target(
    target: pd.Series, classes: list[Hashable] | None, objective: type[Objective]
) -> np.ndarray:
    """`target_values`, all of which the loss can take."""
    values = target_values(target, classes)
    if (refused := objective.refuses(values)).any():
        raise InputError(
            f"The target {target.name or 'y'!r} has {first_cell(target, refused)}, but the "
            f"{objective.name} loss needs {objective.needs}. Correct or drop such rows."
        )
    return values
