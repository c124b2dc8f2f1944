"""The model that a report is about, with its rows as codes. It may be another library's."""

import hashlib
import pickle
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from monoreg.arguments import check_choice
from monoreg.checks.tables.subject import Subject, open_table
from monoreg.encoding.columns import CategoryEncoder, ColumnEncoder, NumberEncoder
from monoreg.errors import InputError
from monoreg.frontends.registry import Model
from monoreg.models.additive.tables import is_additive
from monoreg.models.estimators.base import MonotoneEstimator
from monoreg.models.explain.outcomes import ActualVsExpected, outcomes_of, read_outcomes
from monoreg.models.explain.outputs import ScoringModel, choose_output
from monoreg.models.fitting.fitted import checked_target
from monoreg.models.fitting.inputs import as_frame, as_target, as_weights, target_values
from monoreg.models.fitting.objectives import REGRESSION, Logistic, Objective
from monoreg.models.persistence.saving import checksum_of
from monoreg.spec.claims import AnyConstraints
from monoreg.spec.constraints import Constraints

LabelledRows = tuple[Any, Any, Any]  # X, y and the weights, which may be None


class CodedRows(NamedTuple):
    """The codes of the rows that have a weight, and what happened to them under each output."""

    codes: np.ndarray
    outcomes: list[ActualVsExpected]


@dataclass(frozen=True)
class Reviewed:
    """All that a report reads of a model.

    Attributes:
        output: The position of the output whose curves are drawn.
        lines: What describes the model, as `{label: text}`.
        tables: Those of an additive model.
    """

    model: ScoringModel
    output: int
    scored: CodedRows
    train: CodedRows | None
    lines: dict[str, str]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)


def review_own(
    estimator: MonotoneEstimator, scored: LabelledRows, train: LabelledRows | None, output: Hashable
) -> Reviewed:
    """One of monoreg's estimators, which knows its columns, its constraints and its loss."""
    check_is_fitted(estimator)
    fitted = estimator.fitted_
    lines = {"Model": type(fitted.predictor).__name__, "Loss": _loss_line(fitted.objective)}
    if fitted.exposure is not None:
        lines["Exposure"] = fitted.encoding.names[fitted.exposure]
    try:
        lines["Checksum"] = f"{checksum_of(estimator)} (as in its model file)"
    except InputError:  # It holds code, which a model file cannot.
        lines |= _pickle_checksum(estimator)
    return Reviewed(
        fitted,
        choose_output(fitted, output),
        CodedRows(*read_outcomes(fitted, *scored)),
        None if train is None else CodedRows(*read_outcomes(fitted, *train)),
        lines,
        estimator.tables(output) if is_additive(fitted) else {},
    )


@dataclass(frozen=True, eq=False)
class ForeignModel:
    """One output of another library's model, as a `ScoringModel`."""

    opened: Subject
    output: int
    subject: str
    objective: Objective
    encoders: Sequence[ColumnEncoder]
    classes: list[Hashable] | None
    exposure: int | None = None

    @property
    def output_names(self) -> list[str]:
        return [self.subject]

    def exposures(self, codes: np.ndarray) -> np.ndarray:
        return np.ones(len(codes))

    def response(self, codes: np.ndarray) -> np.ndarray:
        return self.opened.scores(codes)[:, self.output].astype(np.float64)


def review_foreign(
    model: Model,
    scored: LabelledRows,
    train: LabelledRows | None,
    output: Any,
    constraints: AnyConstraints | None,
    loss: str | None,
    **loss_settings: float,
) -> Reviewed:
    """Another library's model, whose columns are described from the rows as the audit does."""
    parts = [scored] if train is None else [scored, train]
    frames = [as_frame(x) for x, _, _ in parts]
    targets = [as_target(y, frame) for (_, y, _), frame in zip(parts, frames, strict=True)]
    weights = [as_weights(each, frame) for (_, _, each), frame in zip(parts, frames, strict=True)]
    opened = open_table(model, constraints or Constraints(), None, [x for x, _, _ in parts])
    if output is None and constraints is not None and len(opened.claims.outputs) == 1:
        (output,) = opened.claims.outputs
    position, codes = _position(opened, output), opened.domain.rows
    target, predictions = pd.concat(targets), opened.scores(codes)[:, position]
    if not np.isfinite(predictions).all():
        row = target.index[np.isfinite(predictions).argmin()]
        raise InputError(f"The model gives no finite prediction for row {row}. Drop that row.")
    classes, values, subject = _classes(opened, position, target, predictions, loss)
    objective: Objective = Logistic()
    if classes is None:
        objective_class = REGRESSION[check_choice("loss", loss or "squared", REGRESSION)]
        values = checked_target(target, None, objective_class)
        objective = objective_class.fit(values, np.concatenate(weights), **loss_settings)
    encoders = _encoders(opened, position, constraints is not None)
    adapted = ForeignModel(opened, position, subject, objective, encoders, classes)
    coded = []
    for rows, weight in zip(
        np.split(np.arange(len(codes)), [len(frames[0])]), weights, strict=False
    ):
        kept, weight = rows[weight > 0], weight[weight > 0]
        coded.append(
            CodedRows(codes[kept], outcomes_of(adapted, codes[kept], values[kept], weight))
        )
    lines = {"Model": type(opened.scorer.model).__name__, "Scored by": _loss_line(objective)}
    lines |= _pickle_checksum(opened.scorer.model)
    return Reviewed(adapted, 0, coded[0], None if train is None else coded[1], lines)


def _position(opened: Subject, output: Any) -> int:
    names = opened.outputs.names
    if output is None and len(names) > 1 and opened.outputs.usual is None:
        raise InputError(
            f"The model has {len(names)} outputs: {names[:12]}. A report is about one of them: "
            f"say which, as in output={names[-1]!r}."
        )
    return opened.outputs.index(output)


def _classes(
    opened: Subject, position: int, target: pd.Series, predictions: np.ndarray, loss: str | None
) -> tuple[list[Hashable] | None, np.ndarray, str]:
    """The two classes if the output is a probability, whether each row has the second, a name."""
    outputs = opened.outputs
    is_chance = bool(((predictions >= 0) & (predictions <= 1)).all())
    if not outputs.are_classes:
        # A booster's own class has no labels, and gives the probability of 1.
        is_binary = target.dtype.kind in "biuf" and target.isin([0, 1]).all()
        if loss is None and is_chance and is_binary:
            return [0, 1], target.to_numpy(np.float64), "the probability of class 1"
        return None, np.zeros(0), outputs.subject(position if len(outputs.names) > 1 else None)
    if loss is not None:
        raise InputError("A classifier is scored by its log loss. Leave loss out.")
    if opened.scorer.method != "predict_proba":
        raise InputError(
            f"The {type(opened.scorer.model).__name__} gives no probabilities, so its calibration "
            "cannot be judged. Wrap it in scikit-learn's CalibratedClassifierCV."
        )
    label = outputs.names[position]
    is_label = target_values(target, outputs.names) == position
    return [None, label], is_label.astype(np.float64), outputs.subject(label)


def _encoders(opened: Subject, output: int, has_constraints: bool) -> list[ColumnEncoder]:
    """Each column, with any direction that is stated for this output on all rows."""
    directions = {
        each.position: each.sign
        for each in (opened.directions() if has_constraints else ())
        if each.output == output and each.domain is opened.domain
    }
    encoders: list[ColumnEncoder] = []
    for position, column in enumerate(opened.domain.columns):
        codes = opened.domain.rows[:, position]
        in_order = codes[column.in_order(codes)]
        if column.is_ordered:
            median = float(np.quantile(in_order, 0.5, method="lower")) if len(in_order) else np.nan
            encoders.append(NumberEncoder(column, directions.get(position, 0), fill=median))
        else:
            encoders.append(CategoryEncoder(column))
    return encoders


def _loss_line(objective: Objective) -> str:
    return f"{objective.name}, with the {objective.link_name} link"


def _pickle_checksum(model: object) -> dict[str, str]:
    with suppress(pickle.PickleError, AttributeError, TypeError):  # A lambda has no pickle.
        return {"Checksum": f"{hashlib.sha256(pickle.dumps(model)).hexdigest()} (of its pickle)"}
    return {}
