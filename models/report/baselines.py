"""The constant and the GLM that a model is set beside."""

import warnings
from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge, TweedieRegressor
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from monoreg.encoding.columns import NumberEncoder
from monoreg.models.explain.outcomes import ActualVsExpected
from monoreg.models.explain.outputs import ScoringModel, sample_positions

FOLDS = 5
MOST_ROWS = 200_000
_MOST_LEVELS = 60  # of a column. The rarer ones share a term.
_PRIOR_ROWS = 5.0  # the ridge penalty, which keeps rare levels finite

ObservedRows = tuple[np.ndarray, ActualVsExpected]  # the rows' codes, and what happened to them


def baselines(
    fitted: ScoringModel, given: ObservedRows, train: ObservedRows | None
) -> dict[str, ActualVsExpected]:
    """The outcomes of a GLM and a constant, fitted on `train` or else by cross-validation."""
    codes, outcome = given
    if train is not None:
        glm, constant = _glm(fitted, train, codes), train[1].observed()[1]
    else:
        glm, constant = np.empty(len(codes)), outcome.observed()[1]
        folds = sample_positions(len(codes), len(codes)) % FOLDS
        for held in (folds == fold for fold in np.unique(folds)):
            rest = held if held.all() else ~held
            glm[held] = _glm(fitted, (codes[rest], outcome[rest]), codes[held])
    # A deviance needs predictions above 0, in whatever unit the target has.
    least = 1e-12 * outcome.mean(outcome.expected) if outcome.power else -np.inf
    return {
        "GLM": replace(outcome, expected=glm.clip(least)),
        "Constant": replace(outcome, expected=np.full(len(codes), max(constant, least))),
    }


def _glm(fitted: ScoringModel, train: ObservedRows, codes: np.ndarray) -> np.ndarray:
    rows = sample_positions(len(train[0]), MOST_ROWS)
    outcome = train[1][rows]
    y, weight = outcome.actual, outcome.weight / outcome.weight.mean()
    power = outcome.power or 0
    has_no_deviance = (power > 0 and y.min() < 0) or (power >= 2 and y.min() == 0)
    if has_no_deviance or not np.ptp(y):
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


def _design(fitted: ScoringModel, codes: np.ndarray, known: int) -> sparse.csr_matrix:
    """Main effects, with ranges and levels taken from the first `known` rows."""
    blocks = [sparse.csr_matrix((len(codes), 1))]
    for position, encoder in enumerate(fitted.encoders):
        values = codes[:, position]
        if position == fitted.exposure:
            continue
        if not isinstance(encoder, NumberEncoder):
            blocks.append(_indicators(values, known))
            continue
        apart = ~encoder.column.in_order(values)
        if apart.any():
            blocks.append(_indicators(np.where(apart, values, encoder.fill), known))
        values = np.where(apart, encoder.fill, values)
        low, high = np.quantile(values[:known], [0.005, 0.995])
        values = (values.clip(low, high) - low) / (high - low or 1)
        is_curved = encoder.shape or encoder.curvature
        terms = np.c_[values, values**2] if is_curved else values[:, None]
        blocks.append(sparse.csr_matrix(StandardScaler().fit(terms[:known]).transform(terms)))
    return sparse.hstack(blocks, format="csr")


def _indicators(values: np.ndarray, known: int) -> sparse.csr_matrix:
    encoder = OneHotEncoder(max_categories=_MOST_LEVELS, handle_unknown="ignore")
    return encoder.fit(values[:known, None]).transform(values[:, None])
