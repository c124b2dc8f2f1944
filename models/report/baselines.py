"""The constant and the GLM that a model is set beside."""

import warnings
from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge, TweedieRegressor
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from monoreg.encoding.columns import Category
from monoreg.models.explain.curves import is_special
from monoreg.models.explain.outcomes import Outcome
from monoreg.models.explain.plots import sample
from monoreg.models.fitting.fitted import FittedModel

FOLDS = 5
MOST_ROWS = 200_000
_MOST_LEVELS = 60
_PRIOR_ROWS = 5.0  # the ridge penalty, which keeps rare levels finite

Sample = tuple[np.ndarray, Outcome]


def baselines(fitted: FittedModel, given: Sample, train: Sample | None) -> dict[str, Outcome]:
    """The outcomes of a GLM and a constant, fitted on `train` or else by cross-validation."""
    codes, outcome = given
    if train is not None:
        glm, constant = _glm(fitted, train, codes), train[1].observed()[1]
    else:
        glm, constant = np.empty(len(codes)), outcome.observed()[1]
        folds = sample(len(codes), len(codes)) % FOLDS
        for held in (folds == fold for fold in np.unique(folds)):
            rest = held if held.all() else ~held
            glm[held] = _glm(fitted, (codes[rest], outcome[rest]), codes[held])
    least = 1e-12 if outcome.power else -np.inf
    return {
        "GLM": replace(outcome, expected=glm.clip(least)),
        "Constant": replace(outcome, expected=np.full(len(codes), max(constant, least))),
    }


def _glm(fitted: FittedModel, train: Sample, codes: np.ndarray) -> np.ndarray:
    rows = sample(len(train[0]), MOST_ROWS)
    outcome = train[1][rows]
    y, weight = outcome.actual, outcome.weight / outcome.weight.mean()
    if not np.ptp(y) or (outcome.power and (y.min() < 0 or (outcome.power >= 2 and not y.all()))):
        return np.full(len(codes), outcome.mean(y))
    with config_context(transform_output="default"):  # A DataFrame cannot hold the sparse matrix.
        design = _design(fitted, np.r_[train[0][rows], codes], len(rows))
    known, new = design[: len(rows)], design[len(rows) :]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        if outcome.power is None:
            model = LogisticRegression(C=1 / _PRIOR_ROWS, max_iter=300)
            return model.fit(known, y, sample_weight=weight).predict_proba(new)[:, 1]
        if outcome.power:
            mean, alpha = outcome.mean(y), _PRIOR_ROWS / len(y) / outcome.mean(y > 0)
            model = TweedieRegressor(power=outcome.power, link="log", alpha=alpha, max_iter=300)
            return mean * model.fit(known, y / mean, sample_weight=weight).predict(new)
        model = Ridge(alpha=1.0).fit(known, y, sample_weight=weight)
    if outcome.quantile is None:
        return model.predict(new)
    return model.predict(new) + replace(outcome, actual=y - model.predict(known)).observed()[1]


def _design(fitted: FittedModel, codes: np.ndarray, known: int) -> sparse.csr_matrix:
    """Main effects, with ranges and levels taken from the first `known` rows."""
    blocks = [sparse.csr_matrix((len(codes), 1))]
    for position, column in enumerate(fitted.encoding.columns):
        values = codes[:, position]
        if position == fitted.exposure:
            continue
        if isinstance(column, Category):
            blocks.append(_indicators(values, known))
            continue
        apart = is_special(column, values)
        if apart.any():
            blocks.append(_indicators(np.where(apart, values, column.fill), known))
        values = np.where(apart, column.fill, values)
        low, high = np.quantile(values[:known], [0.005, 0.995])
        values = (values.clip(low, high) - low) / (high - low or 1)
        terms = np.c_[values, values**2] if column.shape else values[:, None]
        blocks.append(sparse.csr_matrix(StandardScaler().fit(terms[:known]).transform(terms)))
    return sparse.hstack(blocks, format="csr")


def _indicators(values: np.ndarray, known: int) -> sparse.csr_matrix:
    encoder = OneHotEncoder(max_categories=_MOST_LEVELS, handle_unknown="ignore")
    return encoder.fit(values[:known, None]).transform(values[:, None])
