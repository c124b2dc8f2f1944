"""The convex fit of a sum of terms under any loss, by block coordinate descent.

Each sweep replaces the loss by its quadratic approximation, solves exactly for one term at a time,
and shortens the whole step if the true objective has not fallen.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg import cho_solve, solve_triangular
from scipy.optimize import nnls

from monoreg.models.fitting.objectives import Objective

# A term's penalty is its size, and not its square, so that strong terms are shrunk little and
# idle ones nearly vanish. Below this size it turns quadratic, which keeps it smooth at 0.
_SMALL_SIZE = 0.02
_FIRST_SIZE = 0.3  # A term that has no coefficients yet is shrunk as one of this size would be.
_ROUNDED_KINK = 0.02  # The pinball loss is a parabola within this distance, in scaled targets.
_MOST_HALVINGS = 12


@dataclass(frozen=True, eq=False)
class Block:
    """One term. Each row lies in one cell, and the cells' values are `basis @ coefficients`.

    Attributes:
        cells: (rows,): each row's cell, from 0 up to `cell_count`.
        basis: (cells, coefficients), or None if each cell has a coefficient of its own.
        precision: The term's squared size is `coefficients @ precision @ coefficients`. None
            stands for the identity, and goes with a `basis` of None.
        non_negative: Whether no coefficient may be negative. That needs a `basis`.
    """

    cells: np.ndarray
    cell_count: int
    basis: np.ndarray | None = None
    precision: np.ndarray | None = None
    non_negative: bool = False

    def zeros(self) -> np.ndarray:
        """The coefficients of a term that is 0."""
        return np.zeros(self.cell_count if self.basis is None else self.basis.shape[1])

    def values(self, coefficients: np.ndarray) -> np.ndarray:
        """The value of each cell."""
        return coefficients if self.basis is None else self.basis @ coefficients

    def size(self, coefficients: np.ndarray) -> float:
        """How far the term is from 0, and never quite 0."""
        weighted = coefficients if self.precision is None else self.precision @ coefficients
        return float(coefficients @ weighted + _SMALL_SIZE**2) ** 0.5

    def solve(self, totals: np.ndarray, mass: np.ndarray, ridge: float) -> tuple[np.ndarray, float]:
        """The coefficients and the constant that best fit each cell's mean, `totals / mass`."""
        if self.basis is None or self.precision is None:
            constant = (totals / (mass + ridge)).sum() / (mass / (mass + ridge)).sum()
            return (totals - mass * constant) / (mass + ridge), constant
        means = mass @ self.basis / mass.sum()
        centred = self.basis - means
        factor = np.linalg.cholesky((centred.T * mass) @ centred + ridge * self.precision)
        if self.non_negative:
            goal = solve_triangular(factor, totals @ centred, lower=True, check_finite=False)
            coefficients = nnls(factor.T, goal, maxiter=30 * len(goal))[0]
        else:
            coefficients = cho_solve((factor, True), totals @ centred, check_finite=False)
        return coefficients, totals.sum() / mass.sum() - means @ coefficients


@dataclass(frozen=True)
class RowLoss:
    """The weighted loss of one output for each row, which stands for all the objective's outputs.

    Attributes:
        y: The scaled targets, in float64.
        weight: It averages about 1. A row of weight 0 is scored, and not fitted.
    """

    objective: Objective
    y: np.ndarray
    weight: np.ndarray

    def each(self, output: np.ndarray) -> np.ndarray:
        """Each row's loss, not weighted."""
        if self.objective.quantiles:
            errors, tilt = self._errors(output), 2 * np.array(self.objective.quantiles) - 1
            distance = np.maximum(np.abs(errors), _ROUNDED_KINK)
            return ((errors**2 / distance + distance) / 2 + tilt * errors).sum(axis=1)
        return self.objective(self._tensor(output), torch.from_numpy(self.y)).numpy()

    def derivatives(self, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's weighted gradient and curvature."""
        if self.objective.quantiles:  # The curvature is that of the closest parabola above it.
            errors, tilt = self._errors(output), 2 * np.array(self.objective.quantiles) - 1
            curvature = 1 / np.maximum(np.abs(errors), _ROUNDED_KINK)
            gradient = -errors * curvature - tilt
        else:
            pair = self.objective.derivatives(self._tensor(output), torch.from_numpy(self.y))
            gradient, curvature = (each.numpy() for each in pair)
        return gradient.sum(axis=1) * self.weight, curvature.sum(axis=1) * self.weight

    def noise(self, output: np.ndarray) -> float:
        """The size of the gradient that chance gives a term, which is the unit of a penalty."""
        return float(np.linalg.norm(self.derivatives(output)[0])) or 1.0

    def _errors(self, output: np.ndarray) -> np.ndarray:
        return (self.y - output)[:, None] - self.objective.scaled_centres

    def _tensor(self, output: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(output)[:, None].expand(-1, self.objective.width)


@dataclass(frozen=True)
class SumOfTerms:
    """The state of a fit: `output` is the intercept plus each block's value, for each row."""

    intercept: float
    coefficients: Sequence[np.ndarray]
    output: np.ndarray

    @classmethod
    def zero(cls, rows: int) -> "SumOfTerms":
        """The fit that has no terms yet."""
        return cls(0.0, [], np.zeros(rows))

    def halfway_to(self, other: "SumOfTerms") -> "SumOfTerms":
        """The mean of two fits, which keeps whatever signs they both keep."""
        pairs = zip(self.coefficients, other.coefficients, strict=True)
        return SumOfTerms(
            (self.intercept + other.intercept) / 2,
            [(first + second) / 2 for first, second in pairs],
            (self.output + other.output) / 2,
        )


def backfit(
    blocks: Sequence[Block],
    penalties: Sequence[float],
    loss: RowLoss,
    start: SumOfTerms | None = None,
    *,
    sweeps: int,
    tolerance: float = 0.0,
) -> SumOfTerms:
    """Minimise the total loss plus each block's penalty times its size.

    Args:
        start: An earlier fit of these blocks, or of the first of them.
        tolerance: Stop once a sweep gains less than this share of the total loss.
    """
    start = start or SumOfTerms.zero(len(loss.y))
    added = [block.zeros() for block in blocks[len(start.coefficients) :]]
    fit = SumOfTerms(start.intercept, [*start.coefficients, *added], start.output)

    def objective(candidate: SumOfTerms) -> float:
        sizes = map(Block.size, blocks, candidate.coefficients)
        return float(loss.weight @ loss.each(candidate.output) + np.dot(penalties, list(sizes)))

    value, first_new = objective(fit), len(start.coefficients)
    for _ in range(sweeps):
        candidate = _sweep(blocks, penalties, loss, fit, first_new)
        for _ in range(_MOST_HALVINGS):
            if (candidate_value := objective(candidate)) <= value:
                break
            candidate = fit.halfway_to(candidate)
        else:
            if first_new == len(blocks):
                break
            first_new = len(blocks)  # The new terms are better left as small as they are.
            continue
        gain, fit, value = value - candidate_value, candidate, candidate_value
        if gain <= tolerance * value and first_new == len(blocks):
            break
        first_new = len(blocks)
    return fit


def _sweep(
    blocks: Sequence[Block],
    penalties: Sequence[float],
    loss: RowLoss,
    fit: SumOfTerms,
    first_new: int,
) -> SumOfTerms:
    gradient, curvature = loss.derivatives(fit.output)
    intercept, coefficients, change = fit.intercept, [], np.zeros(len(gradient))
    for number, (block, old) in enumerate(zip(blocks, fit.coefficients, strict=True)):
        mass = np.bincount(block.cells, curvature, block.cell_count)
        old_values = block.values(old)
        slopes = np.bincount(block.cells, gradient + curvature * change, block.cell_count)
        # The parabola that touches the penalty at the present size lies above it everywhere.
        size = block.size(old) if number < first_new else _FIRST_SIZE
        new, constant = block.solve(mass * old_values - slopes, mass, penalties[number] / size)
        change += (block.values(new) - old_values + constant)[block.cells]
        intercept += constant
        coefficients.append(new)
    return SumOfTerms(intercept, coefficients, fit.output + change)
