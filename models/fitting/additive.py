"""A quick additive fit under any loss, from which a model's layout is chosen before training."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from torch import Tensor

from monoreg.models.fitting.objectives import Objective

_LARGEST_STEP = 1.0  # on the link's scale. Beyond it a loss is far from its quadratic.
_TOLERANCE = 1e-4  # of conjugate gradients, which is far below the noise of any fit

Design: TypeAlias = Tensor | sparse.csr_array
Solver = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class AdditiveFit:
    """A ridge fit, and what it leaves.

    Attributes:
        coefficients: One for each feature, for all the objective's outputs alike.
        gradient, curvature: Of each row's weighted loss, at the fit.
        dispersion: What the loss must be divided by to be a negative log likelihood: twice the
            variance for the squared error, 1 for the log loss, and Pearson's estimate for a
            deviance.
    """

    coefficients: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    dispersion: float


def additive_fit(
    features: Design, y: Tensor, weight: np.ndarray, objective: Objective, ridge: float, steps: int
) -> AdditiveFit:
    """Fit an intercept and a coefficient for each feature, by damped Newton steps.

    Args:
        features: (rows, features): a tensor, or a sparse matrix of indicators.
        y: The scaled targets.
        ridge: The penalty on the coefficients, as a number of average rows.
        steps: How many steps to take. The squared error needs only one.
    """
    matrix = features.numpy() if isinstance(features, Tensor) else features
    solve = _dense_solver(features) if isinstance(features, Tensor) else _sparse_solver(features)
    is_quadratic = objective.name == "squared"
    coefficients, output = np.zeros(matrix.shape[1]), np.zeros(len(y))
    for step in range(1 if is_quadratic else steps):
        gradient, curvature = _derivatives(output, y, weight, objective)
        # The next outputs are the weighted least-squares fit of the targets of a Newton step.
        relative = np.maximum(curvature / curvature.mean(), 1e-20)
        targets = output - gradient / (curvature.mean() * relative)
        targets -= np.average(targets, weights=relative)
        coefficients = solve(relative / ridge, targets)
        update = matrix @ coefficients.astype(matrix.dtype) - output
        update -= (gradient + curvature * update).sum() / curvature.sum()  # the intercept
        if not is_quadratic:  # Ever shorter steps, since those of the pinball loss never settle.
            update = update.clip(-_LARGEST_STEP, _LARGEST_STEP) / (1 + step / 4)
        output += update
    gradient, curvature = _derivatives(output, y, weight, objective)
    variance = weight * curvature if objective.name == "logistic" else gradient**2
    return AdditiveFit(coefficients, gradient, curvature, float(variance.sum() / curvature.sum()))


def _derivatives(
    output: np.ndarray, y: Tensor, weight: np.ndarray, objective: Objective
) -> tuple[np.ndarray, np.ndarray]:
    outputs = torch.from_numpy(output)[:, None].expand(-1, objective.width)
    gradient, curvature = objective.derivatives(outputs, y.double())
    return gradient.sum(1).numpy() * weight, curvature.sum(1).numpy() * weight


def _dense_solver(features: Tensor) -> Solver:
    """Solves for the c that minimises sum(weight * (features @ c - targets)²) + sum(c²)."""

    def solve(weight: np.ndarray, targets: np.ndarray) -> np.ndarray:
        root = torch.from_numpy(np.sqrt(weight))
        weighted, goal = features * root[:, None].to(features), root * torch.from_numpy(targets)
        is_wide = features.shape[1] > len(features)  # Then the dual problem is the smaller one.
        gram = (weighted @ weighted.T if is_wide else weighted.T @ weighted).double()
        gram.diagonal().add_(1)
        if is_wide:
            return (weighted.T @ torch.linalg.solve(gram, goal).to(features)).double().numpy()
        return torch.linalg.solve(gram, (weighted.T @ goal.to(features)).double()).numpy()

    return solve


def _sparse_solver(features: sparse.csr_array) -> Solver:
    """As `_dense_solver`, for indicators that may be too many for a Gram matrix."""
    shape = (features.shape[1], features.shape[1])

    def solve(weight: np.ndarray, targets: np.ndarray) -> np.ndarray:
        gram = LinearOperator(shape, lambda c: features.T @ (weight * (features @ c)) + c)
        inverse_diagonal = sparse.diags_array(1 / (features.T @ weight + 1))
        return cg(gram, features.T @ (weight * targets), rtol=_TOLERANCE, M=inverse_diagonal)[0]

    return solve
