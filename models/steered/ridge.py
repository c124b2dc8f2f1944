"""Shrinks the networks of a small table towards an additive model, as far as held-out rows ask.

On few or noisy rows, a ridge regression on the same features has less variance than any network.
Each member gets one, fitted without its fold. It goes into the member's linear term, so the model
keeps its form and its guarantee.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import solve_triangular
from scipy.optimize import nnls
from torch import Tensor

from monoreg.models.fitting.objectives import Objective
from monoreg.models.steered.features import Features
from monoreg.models.steered.folds import Folds
from monoreg.models.steered.fused import MemberOutputs
from monoreg.models.steered.network import MemberNetworks
from monoreg.models.steered.settings import SETTINGS

_STEP, _MOST_STEPS = 4.0, 5  # A penalty moves by this factor, and at most this often.
_SHARES = 101  # candidates from 0 to 1
_INTERCEPT_PENALTY = 1e-9  # only so that the equations always have one solution


class _Penalties(NamedTuple):
    """Each is worth that many rows. The curves start almost straight."""

    ramps: float = 1000.0
    lines: float = 3.0
    levels: float = 10.0


class _Fit(NamedTuple):
    """`weights` is (members, 1 + features), with the intercept first."""

    loss: float
    weights: np.ndarray
    held_out_outputs: Tensor


@torch.no_grad()
def shrink_towards_ridge(members: MemberOutputs, folds: Folds, objective: Objective) -> None:
    """Replace each member, which has one output, by a weighted mean of itself and its ridge."""
    networks, of_members = members.networks, members.of_all_rows(folds.rows.x)[..., 0].double()
    ridge = _Ridge(networks, folds, objective, of_members)
    fit = ridge.best_fit()
    if math.isfinite(fit.loss):
        share = ridge.share_for(fit, of_members)
        weights = torch.from_numpy(fit.weights)
        networks.mix_in(share, weights[:, :1], weights[:, 1:] @ ridge.straightening.T)


class _Ridge:
    """The normal equations of each member, for the loss as a parabola around its outputs."""

    def __init__(
        self, networks: MemberNetworks, folds: Folds, objective: Objective, of_members: Tensor
    ) -> None:
        x, y, weight = folds.rows
        self.features, self.objective, self.inputs = networks.features, objective, x.shape[1]
        self.is_held = folds.fold == torch.arange(networks.members)[:, None]
        self.is_known = self.is_held.any(0)
        self.y, self.weight = y[self.is_known].double(), weight[self.is_known].double()
        self.fold = folds.fold[self.is_known]
        outputs = torch.where(self.is_known, (of_members * self.is_held).sum(0), of_members.mean(0))
        self.of_networks = outputs[self.is_known, None]

        values = self.features(x.T).T.double()
        self.straightening = _straightening(self.features, values)
        design = torch.cat([torch.ones(len(x), 1).double(), values @ self.straightening], 1)
        self.design = design[self.is_known]
        gradient, curvature = objective.derivatives(outputs[:, None], y.double())
        self.curvature = curvature[:, 0] * weight
        target = self.curvature * outputs - gradient[:, 0] * weight

        def equations(rows: Tensor) -> np.ndarray:
            sides = torch.cat([design[rows] * self.curvature[rows, None], target[rows, None]], 1)
            return (design[rows].T @ sides).numpy()

        of_folds = [equations(rows) for rows in self.is_held]
        of_all = sum(of_folds, equations(~self.is_known))
        self.equations = [of_all - each for each in of_folds]

    def best_fit(self) -> _Fit:
        """Moves one penalty at a time, for as long as the held-out loss falls by a row's worth."""
        penalties = _Penalties()
        best = self._fit(penalties)
        for name in _Penalties._fields:
            start = penalties
            for factor in (_STEP, 1 / _STEP):
                for _ in range(_MOST_STEPS):
                    moved = penalties._replace(**{name: getattr(penalties, name) * factor})
                    fit = self._fit(moved)
                    if not fit.loss < best.loss - abs(best.loss) / len(self.y):
                        break
                    best, penalties = fit, moved
                if penalties != start:
                    break
        return best

    def share_for(self, fit: _Fit, of_members: Tensor) -> float:
        """The ridge's share of the mean: its posterior mean, given the held-out losses."""
        shares = torch.linspace(0, 1, _SHARES).double()
        mixed = torch.lerp(self.of_networks, fit.held_out_outputs, shares[:, None, None])
        losses = self.objective(mixed, self.y) @ self.weight
        # A held-out row meets one member, and a new row the mean of all, which varies less.
        if (members := len(of_members)) > 2:
            variance = of_members.masked_fill(self.is_held, torch.nan).numpy()
            variance = np.nanvar(variance[:, self.is_known], axis=0, ddof=1)
            averaged_away = float(self.curvature[self.is_known].numpy() @ variance) / 2
            losses -= (1 - shares) ** 2 * averaged_away * (1 - 1 / members)
        spread = (fit.held_out_outputs - self.of_networks).square()
        dispersion = self.objective.dispersion(mixed[_SHARES // 2], self.y, self.weight, spread)
        # The networks' scales and checkpoint were chosen on these rows, which flatters them.
        optimism = min(SETTINGS.optimism_per_input * self.inputs, SETTINGS.most_optimism)
        posterior = (optimism * shares - losses / dispersion).softmax(0)
        return float((posterior @ shares).nan_to_num(0))

    def _fit(self, penalties: _Penalties) -> _Fit:
        of_pieces = torch.where(self.features.is_ramp(), penalties.ramps, penalties.levels)
        of_features = torch.where(self.features.is_piece(), of_pieces, penalties.lines)
        diagonal = np.r_[_INTERCEPT_PENALTY, of_features.numpy()] * float(self.curvature.mean())
        free = 1 + self.features.free_width
        weights = np.array([_solve(each, diagonal, free) for each in self.equations])
        outputs = (self.design * torch.from_numpy(weights)[self.fold]).sum(1, keepdim=True)
        return _Fit(float(self.objective(outputs, self.y) @ self.weight), weights, outputs)


def _straightening(features: Features, values: Tensor) -> Tensor:
    """The matrix that turns each number's total, which is halfway to its rank, into a line.

    No entry is negative, so weights that keep the constraints still do after it.
    """
    matrix = torch.eye(features.width).double()
    for basis, start in ((features.free, 0), (features.constrained, features.free_width)):
        lengths = (1 / basis.scale[:, 0].double().abs()).nan_to_num(posinf=0)
        for total, term in enumerate(basis.source_term()[: basis.totals].tolist()):
            (own,) = torch.nonzero(basis.piece_term == term, as_tuple=True)
            ramps = start + basis.totals + own
            line = lengths[own] / lengths[own].max()
            if (deviation := (values[:, ramps] @ line).std()) > 0:
                matrix[start + total, start + total] = 0
                matrix[ramps, start + total] = line / deviation
    return matrix


def _solve(equations: np.ndarray, diagonal: np.ndarray, free: int) -> np.ndarray:
    """The weights of least penalised loss, of which all but the first `free` are not negative."""
    try:
        factor = np.linalg.cholesky(equations[:, :-1] + np.diag(diagonal)).T
    except np.linalg.LinAlgError:  # A fold holds all of the weight.
        return np.full(len(diagonal), np.nan)
    target = solve_triangular(factor, equations[:, -1], trans="T", check_finite=False)
    constrained = np.zeros(0)
    if free < len(diagonal):
        constrained = nnls(factor[free:, free:], target[free:], maxiter=100 * len(diagonal))[0]
    rest = target[:free] - factor[:free, free:] @ constrained
    return np.r_[solve_triangular(factor[:free, :free], rest, check_finite=False), constrained]
