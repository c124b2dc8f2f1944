"""Choosing an additive model's penalties and pairs by cross-validation, and fitting it.

Nothing here is drawn from the estimator's seed, so the same rows always give the same model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from monoreg.models.additive.axes import Axis
from monoreg.models.additive.pairs import ColumnPair, axes_of_pairs, strongest_pairs
from monoreg.models.additive.terms import (
    BandedTerm,
    CurvedTerm,
    curved_term,
    pair_term,
    single_term,
)
from monoreg.models.fitting.backfitting import RowLoss, SumOfTerms, backfit
from monoreg.models.fitting.learner import FitContext

_FOLDS = 4
_ENOUGH_HELD_OUT = 10_000  # rows. A large table reaches them in fewer folds.
# Penalties, in units of the gradient that chance gives a term: at 1, an idle term just stays 0.
_PENALTIES = (0.9, 0.3, 0.1, 0.03, 0.01, 0.003)
_PAIR_PENALTIES = (3.0, 1.5, 0.75, 0.3, 0.1, 0.03, 0.01)
# The cost of bends: from steps wherever the data have them, to nearly straight lines.
_SMOOTHNESS = (0.0, 3e-4, 3e-3, 3e-2, 0.3)
# A fold's fit starts from its last, and need only be near enough to rank the settings.
_FOLD_FIT = {"sweeps": 12, "tolerance": 3e-4}
_FINAL_FIT = {"sweeps": 300, "tolerance": 2e-6}
# A pair's table gets a cell for every few rows, within what can be read and solved quickly.
_ROWS_PER_CELL, _FEWEST_CELLS, _MOST_CELLS = 10, 16, 100


@dataclass(frozen=True)
class Settings:
    """What cross-validation chooses."""

    penalty: float = _PENALTIES[0]
    smoothness: float = _SMOOTHNESS[2]
    pair_penalty: float = _PAIR_PENALTIES[0]


@dataclass(frozen=True)
class _Fit:
    """A fit under one weighting of the rows, and the pairs that it has."""

    loss: RowLoss
    state: SumOfTerms
    noise: float
    pairs: Sequence[ColumnPair] = ()
    noise_without_pairs: float = 0.0


@dataclass(frozen=True)
class AdditiveFit:
    """The fitted terms. `out_of_fold` has NaN for the rows of folds that were not needed."""

    terms: Sequence[BandedTerm | CurvedTerm]
    state: SumOfTerms
    pairs: Sequence[ColumnPair]
    out_of_fold: np.ndarray


def fit_terms(
    context: FitContext, axes: Sequence[Axis], pairs: int | list[ColumnPair]
) -> AdditiveFit:
    """Choose the settings one at a time, and fit all the training rows with the best."""
    search = _Search(context, axes)
    search.descend("penalty", _PENALTIES)
    search.descend("smoothness", _SMOOTHNESS)
    whole = search.refit(search.start(search.loss), search.settings, **_FINAL_FIT)
    if pairs:
        # Each fold finds its own pairs. Otherwise its held-out rows would favour pairs of noise.
        search.folds = [search.with_pairs(fold, pairs) for fold in search.folds]
        search.best_loss = np.inf
        search.descend("pair_penalty", _PAIR_PENALTIES)
        search.descend("penalty", _PENALTIES)
        whole = search.refit(search.with_pairs(whole, pairs), search.settings, **_FINAL_FIT)
    terms = search.terms(search.settings, whole.pairs)
    return AdditiveFit(terms, whole.state, whole.pairs, search.out_of_fold(search.folds))


class _Search:
    """The best settings so far, with each fold's fit under them."""

    def __init__(self, context: FitContext, axes: Sequence[Axis]) -> None:
        x, y, weight = (each.numpy() for each in context.train)
        self.axes = axes
        self.loss = RowLoss(context.objective, y.astype(np.float64), weight.astype(np.float64))
        groups = None if context.groups is None else context.groups.numpy()
        self.held_out = _held_out_masks(self.loss, groups)
        self.folds = [
            self.start(replace(self.loss, weight=self.loss.weight * ~is_held))
            for is_held in self.held_out
        ]
        self.settings, self.best_loss = Settings(), np.inf
        cells = int(np.clip(len(y) / _ROWS_PER_CELL, _FEWEST_CELLS, _MOST_CELLS))
        self._single_term = cache(single_term)
        self._curved_term = cache(lambda axis: curved_term(axis, x[:, axis.position]))
        self._pair_term = cache(lambda first, second: pair_term(first, second, cells))

    def start(self, loss: RowLoss) -> _Fit:
        """The fit of no terms."""
        state = SumOfTerms.zero(len(loss.y))
        return _Fit(loss, state, loss.noise(state.output))

    def terms(
        self, settings: Settings, pairs: Sequence[ColumnPair]
    ) -> list[BandedTerm | CurvedTerm]:
        """A term for each axis, and then those of the pairs."""
        terms: list[BandedTerm | CurvedTerm] = []
        for axis in self.axes:
            if axis.input.curvature:
                terms.append(self._curved_term(axis))
            else:
                terms.append(self._single_term(axis, settings.smoothness))
        return terms + [self._pair_term(*each) for each in axes_of_pairs(self.axes, pairs)]

    def refit(self, fit: _Fit, settings: Settings, sweeps: float, tolerance: float) -> _Fit:
        """The fit under other settings."""
        blocks = [term.block for term in self.terms(settings, fit.pairs)]
        penalties = np.full(len(blocks), settings.pair_penalty * fit.noise_without_pairs)
        penalties[: len(self.axes)] = settings.penalty * fit.noise
        state = backfit(
            blocks, penalties.tolist(), fit.loss, fit.state, sweeps=int(sweeps), tolerance=tolerance
        )
        return replace(fit, state=state)

    def with_pairs(self, fit: _Fit, pairs: int | list[ColumnPair]) -> _Fit:
        """The fit with the named pairs, or with that many of those that its own rows ask for."""
        if isinstance(pairs, int):
            blocks = [term.block for term in self.terms(self.settings, ())]
            importance = [
                float(block.values(coefficients)[block.cells].std())
                for block, coefficients in zip(blocks, fit.state.coefficients, strict=True)
            ]
            gradient, _ = fit.loss.derivatives(fit.state.output)
            pairs = strongest_pairs(self.axes, importance, gradient, pairs)
        return replace(fit, pairs=pairs, noise_without_pairs=fit.loss.noise(fit.state.output))

    def descend(self, name: str, values: Sequence[float]) -> None:
        """Move one setting along its values, either way, for as long as the held-out loss falls."""
        if not self.folds:
            return
        start = values.index(getattr(self.settings, name))
        if self.best_loss == np.inf:
            self._try(self.settings)
        for onwards in (values[start + 1 :], values[:start][::-1]):
            if getattr(self.settings, name) == values[start]:
                for value in onwards:
                    if not self._try(replace(self.settings, **{name: value})):
                        break

    def out_of_fold(self, folds: Sequence[_Fit]) -> np.ndarray:
        """Each row's output from the fold that held it out, or NaN."""
        outputs = np.full(len(self.loss.y), np.nan)
        for fold, is_held in zip(folds, self.held_out, strict=True):
            outputs[is_held] = fold.state.output[is_held]
        return outputs

    def _try(self, settings: Settings) -> bool:
        """Keep the settings unless they are clearly worse, and say whether they were kept."""
        folds = [self.refit(fold, settings, **_FOLD_FIT) for fold in self.folds]
        outputs = self.out_of_fold(folds)
        is_known = ~np.isnan(outputs)
        loss = float((self.loss.weight * is_known) @ self.loss.each(np.nan_to_num(outputs)))
        if not loss <= self.best_loss:
            return False
        self.settings, self.folds, self.best_loss = settings, folds, loss
        return True


def _held_out_masks(loss: RowLoss, groups: np.ndarray | None) -> list[np.ndarray]:
    """Folds that are alike in their targets, or that keep groups whole."""
    random = np.random.default_rng(0)
    if groups is None:
        order = random.permutation(len(loss.y))
        fold_of_row = order[np.argsort(loss.y[order], kind="stable")].argsort() % _FOLDS
    else:
        numbers = np.unique(groups, return_inverse=True)[1]
        fold_of_row = random.permutation(numbers.max() + 1)[numbers] % _FOLDS
    masks: list[np.ndarray] = []
    for fold in range(_FOLDS):
        is_held = fold_of_row == fold
        is_needed = sum(mask.sum() for mask in masks) < _ENOUGH_HELD_OUT
        if is_needed and is_held.any() and loss.weight[~is_held].any():
            masks.append(is_held)
    return masks
