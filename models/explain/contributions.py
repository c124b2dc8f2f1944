"""Shapley values of the columns, sampled along fixed permutations.

A row is reached from a reference row by changing one column at a time, and each column is credited
with the step that it causes. The steps sum to the prediction. A column's own value enters only
the end of its step, so its contribution is monotone in it whenever the model is.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from monoreg.models.explain.exact import exact_contributions
from monoreg.models.explain.outputs import choose_output, per_unit, select
from monoreg.models.fitting.fitted import FittedModel
from monoreg.models.fitting.learner import Predictor
from monoreg.models.fitting.paths import Walks, step_scorer
from monoreg.probing.devices import CPU, default_device
from monoreg.training.threads import one_thread

_INPUTS_AT_ONCE = 2**15  # over all the paths of a batch of rows, which bounds the memory
_FEW_COLUMNS = 8  # Up to here, each reference row starts two paths.
_PROBED_ROWS = 2


class Paths(NamedTuple):
    """The fixed paths along which a model is explained.

    Attributes:
        starts: (paths, columns): the codes of the row that each starts from, with an exposure of 1.
        ranks: (paths, columns): the step at which each column takes the explained row's code.
    """

    starts: np.ndarray
    ranks: np.ndarray


def paths_of(fitted: FittedModel) -> Paths:
    """Random orders of the columns and their reverses, so that interacting columns share alike."""
    starts = per_unit(fitted, fitted.reference)
    if len(starts) % 2 or starts.shape[1] <= _FEW_COLUMNS:
        starts = np.r_[starts, starts]
    random = np.random.default_rng(0)
    orders = np.array([random.permutation(starts.shape[1]) for _ in range(len(starts) // 2)])
    return Paths(starts, np.r_[orders, orders[:, ::-1]].argsort(axis=1))


def contributions(fitted: FittedModel, X: object, output: Hashable = None) -> pd.DataFrame:
    """Each column's contribution to each row's prediction on the link's scale, and "base"."""
    codes, position = fitted.read(X), choose_output(fitted, output)
    with torch.no_grad(), default_device(CPU), one_thread():
        if (exact := exact_contributions(fitted)) is not None:
            inputs = fitted.encoding.expand_rows(codes).double().numpy()
            values, base = exact.values(inputs, codes.shape[1]), exact.base
        else:
            values, base = _sampled(fitted, codes, position)
    if fitted.exposure is not None:
        values[:, fitted.exposure] = np.log(fitted.exposures(codes))
    return _labelled(fitted, X, values, base)


def _sampled(fitted: FittedModel, codes: np.ndarray, output: int) -> tuple[np.ndarray, float]:
    walker, values = _Walker(fitted, output), np.empty_like(codes)
    rows_at_once = max(1, _INPUTS_AT_ONCE // walker.starts.numel())
    for first in range(0, len(codes), rows_at_once):
        rows = slice(first, first + rows_at_once)
        values[rows] = walker.mean_steps(per_unit(fitted, codes[rows]))
    return values, float(walker.bases.mean())


class _Walker:
    """Walks a model's paths to rows of codes, for one of its outputs."""

    def __init__(self, fitted: FittedModel, output: int) -> None:
        encoding, paths = fitted.encoding, paths_of(fitted)
        self.objective, self.output = fitted.objective, output
        self.ranks = torch.from_numpy(paths.ranks)
        self.bases = select(fitted.linear(paths.starts), output)
        self.encode: Callable[[np.ndarray], Tensor]
        predictor: Predictor
        if encoding.derived:  # An input then moves with several columns, so the codes are walked.
            self.encode, predictor = torch.from_numpy, fitted.outputs
            self.step_of_input = self.ranks
        else:
            self.encode, predictor = encoding.expand_rows, fitted.predictor
            column_of_input = [encoding.schema.position(each.column) for each in encoding.inputs]
            self.step_of_input = self.ranks[:, column_of_input]
        self.starts = self.encode(paths.starts)
        self.score = step_scorer(predictor, self.starts[:_PROBED_ROWS])

    def mean_steps(self, ends: np.ndarray) -> np.ndarray:
        """The mean over the paths of each column's step (rows, columns)."""
        paths, columns = self.ranks.shape
        walks = self._walks(self.encode(ends))
        steps = np.zeros(walks.changes.shape)
        if walks.changes.any():
            after = select(self.objective.linear(self.score(walks)).numpy(), self.output)
            walk, step = walks.changes.numpy().nonzero()
            is_first_step = np.diff(walk, prepend=-1) != 0
            before = np.where(is_first_step, self.bases[walk % paths], np.roll(after, 1))
            steps[walk, step] = after - before
        by_step = steps.reshape(len(ends), paths, columns)
        return np.take_along_axis(by_step, self.ranks.numpy()[None], axis=2).mean(axis=1)

    def _walks(self, ends: Tensor) -> Walks:
        """Every path to every row, row by row."""
        paths, columns = self.ranks.shape
        starts, steps = self.starts.repeat(len(ends), 1), self.step_of_input.repeat(len(ends), 1)
        ends = ends.repeat_interleave(paths, dim=0)
        changed_inputs = torch.zeros(len(ends), columns, dtype=torch.int64)
        is_same = (starts == ends) | (starts.isnan() & ends.isnan())
        changed_inputs.scatter_add_(1, steps, (~is_same).long())
        return Walks(starts, ends, steps, changed_inputs > 0)


def _labelled(fitted: FittedModel, X: object, values: np.ndarray, base: float) -> pd.DataFrame:
    """The contributions under the table's own row and column labels, in its order."""
    frame = pd.DataFrame(values, columns=fitted.encoding.names)
    if isinstance(X, pd.DataFrame):
        labels = list(X.columns)
        if fitted.named:
            labels = [label for label in labels if str(label) in frame.columns]
            frame = frame[list(map(str, labels))]
        frame = frame.set_axis(labels, axis=1).set_axis(X.index)
    name = "base"
    while name in frame.columns:
        name += "_"
    return frame.assign(**{name: base})
