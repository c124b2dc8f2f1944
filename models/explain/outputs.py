"""Choosing which of a model's outputs to show, and for what exposure."""

import warnings
from collections.abc import Hashable, Sequence
from typing import Protocol

import numpy as np

from monoreg.arguments import check_choice
from monoreg.encoding.columns import ColumnEncoder
from monoreg.models.fitting.fitted import FittedModel
from monoreg.models.fitting.objectives import Objective
from monoreg.schema.levels import label_of


class ScoringModel(Protocol):
    """What curves and outcomes need of a model. `FittedModel` documents each member."""

    @property
    def encoders(self) -> Sequence[ColumnEncoder]: ...
    @property
    def objective(self) -> Objective: ...
    @property
    def classes(self) -> list[Hashable] | None: ...
    @property
    def exposure(self) -> int | None: ...
    @property
    def subject(self) -> str: ...
    @property
    def output_names(self) -> list[str]: ...
    def exposures(self, codes: np.ndarray) -> np.ndarray: ...
    def response(self, codes: np.ndarray) -> np.ndarray: ...


def choose_output(fitted: ScoringModel, output: Hashable = None) -> int:
    """The position of a quantile, of the class k in P(class >= k), or of an output's name.

    By default, the quantile nearest the median, or the highest class.
    """
    quantiles, names = fitted.objective.quantiles, fitted.output_names
    if output is None:
        return int(np.abs(np.subtract(quantiles, 0.5)).argmin()) if quantiles else len(names) - 1
    if output in names:
        return names.index(output)
    choices = [label_of(each) for each in quantiles or (fitted.classes or [])[1:]] or names
    return choices.index(check_choice("output", label_of(output), choices))


def sample_positions(rows: int, most: int) -> np.ndarray:
    """Row positions in a random order that is the same at every call."""
    return np.random.default_rng(0).permutation(rows)[:most]


def select(predictions: np.ndarray, output: int) -> np.ndarray:
    """One output (rows,) of predictions that are (rows,) or (rows, outputs)."""
    return predictions if predictions.ndim == 1 else predictions[:, output]


def subject(fitted: ScoringModel, output: int) -> str:
    """One output, as a title names it."""
    if len(fitted.output_names) > 1:
        return fitted.output_names[output]
    if fitted.exposure is not None:
        return f"{fitted.subject} per unit of exposure"
    return fitted.subject


def per_unit(fitted: ScoringModel, codes: np.ndarray) -> np.ndarray:
    """The same rows with an exposure of 1, whose predictions are rates."""
    if fitted.exposure is None:
        return codes
    return np.where(np.arange(codes.shape[1]) == fitted.exposure, 1.0, codes)


def read_quietly(fitted: FittedModel, X: object) -> np.ndarray:
    """The codes of a table, without the warnings that scoring it gives."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return fitted.read(X)
