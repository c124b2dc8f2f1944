from functools import partial

import numpy as np
import pandas as pd
import pytest
from messy_table import CONSTRAINTS, loans, quick

from monoreg.errors import InputError
from monoreg.models import (
    MLP,
    AutoLatticeNetwork,
    Blend,
    BoostedTrees,
    MonotoneClassifier,
    MonotoneRegressor,
)
from monoreg.models.explain import contributions as module
from monoreg.models.fitting.objectives import Squared
from monoreg.models.fitting.per_output import Combination

FRAME, RISK = loans()
ROWS = FRAME.head(12)


def fit(kind, y, frame=FRAME, **options):
    return kind(**CONSTRAINTS, **options, trainer=quick(30), random_state=0).fit(frame, y)


def with_formula(model, formula):
    model.network_ = lambda inputs: formula(inputs.double())[:, None]
    model.fitted_.objective = Squared()


@pytest.fixture(scope="module")
def model():
    return fit(MonotoneRegressor, RISK)


def test_rows_sum_to_the_prediction_under_the_tables_labels(model):
    rows = ROWS[ROWS.columns[::-1]]
    found = model.explain(rows.assign(unread="x"))
    assert list(found.columns) == [*rows.columns, "base"]
    assert found.index.equals(rows.index)
    np.testing.assert_allclose(found.sum(axis=1), model.predict(rows), atol=1e-9)
    assert found.base.nunique() == 1 and not found.policy.any()


def test_a_row_is_explained_alike_in_any_batch(model, monkeypatch):
    whole = model.explain(ROWS)
    pd.testing.assert_frame_equal(whole, model.explain(ROWS), check_exact=True)
    monkeypatch.setattr(module, "_INPUTS_AT_ONCE", 500)
    np.testing.assert_allclose(model.explain(ROWS.iloc[[7, 2]]), whole.iloc[[7, 2]], atol=1e-9)


@pytest.mark.parametrize("name", ["debt", "income", "grade"])
def test_a_constrained_columns_contribution_is_monotone(model, name):
    values = {"debt": np.linspace(-5, 50, 9), "income": np.geomspace(1e6, 1e3, 9), "grade": "ABCD"}
    swept = pd.concat([ROWS.head(4).assign(**{name: value}) for value in values[name]])
    own = model.explain(swept)[name].to_numpy().reshape(-1, 4)
    assert np.diff(own, axis=0).min() > -1e-12
    assert (own[-1] > own[0]).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model": AutoLatticeNetwork},
        {"model": MLP, "loss": "quantile", "quantile": [0.2, 0.8]},
        {"model": partial(Blend, members=[MLP, partial(BoostedTrees, trials=1)])},
    ],
)
def test_running_sums_equal_scoring_each_point_without_calling_the_network(options):
    model = fit(MonotoneRegressor, RISK[:300] + 3 * (FRAME.debt[:300] > 30), FRAME[:300], **options)
    network, scored_rows = model.network_, []
    for each in network.networks if isinstance(network, Combination) else [network]:
        each.register_forward_hook(lambda _, inputs, __: scored_rows.append(len(inputs[0])))
    quick_values = model.explain(ROWS)
    assert sum(scored_rows) < ROWS.size
    model.network_ = lambda inputs: network(inputs.double())
    np.testing.assert_allclose(quick_values, model.explain(ROWS), atol=1e-9)


def test_a_network_that_has_been_changed_is_explained_as_it_scores():
    model = fit(MonotoneRegressor, RISK)
    model.network_.register_forward_hook(lambda _, __, output: output**3)
    np.testing.assert_allclose(model.explain(ROWS).sum(axis=1), model.predict(ROWS), atol=1e-9)


def test_pairwise_interactions_get_their_exact_shapley_values():
    x = np.random.default_rng(0).random((200, 3))
    model = MonotoneRegressor(trainer=quick(1)).fit(x, x[:, 0])
    with_formula(model, lambda c: c[:, 0] * c[:, 1] + 3 * c[:, 2])
    r, (a, b, c) = np.asarray(model.fitted_.reference).T, x[0]
    exact = [(a - r[0]) * (b + r[1]) / 2, (b - r[1]) * (a + r[0]) / 2, 3 * (c - r[2])]
    np.testing.assert_allclose(model.explain(x[:1]).iloc[0, :3], np.mean(exact, axis=1), atol=1e-6)


def test_additive_effects_are_exact_in_a_wide_table():
    x = np.random.default_rng(0).random((60, 20))
    model = MonotoneRegressor(trainer=quick(1)).fit(x, x[:, 0])
    with_formula(model, lambda c: c.square().sum(1))
    exact = x[0] ** 2 - np.square(model.fitted_.reference).mean(0)
    np.testing.assert_allclose(model.explain(x[:1]).iloc[0, :20], exact, atol=1e-6)


def test_a_classifier_is_explained_in_the_log_odds_of_its_positive_class():
    model = fit(MonotoneClassifier, np.where(RISK > 0, "bad", "good"), positive_class="bad")
    chance = model.response(ROWS)
    odds = np.log(chance / (1 - chance))
    np.testing.assert_allclose(model.explain(ROWS).sum(axis=1), odds, atol=1e-7)


def test_exposure_contributes_its_log():
    frame = FRAME.assign(years=np.linspace(0.1, 2, len(FRAME)))
    model = fit(MonotoneRegressor, np.exp(RISK), frame, loss="poisson", exposure="years")
    found = model.explain(frame.head(5))
    np.testing.assert_allclose(found.years, np.log(frame.years.head(5)), atol=1e-9)
    np.testing.assert_allclose(np.exp(found.sum(axis=1)), model.predict(frame.head(5)))


def test_one_of_several_quantiles():
    model = fit(MonotoneRegressor, RISK, loss="quantile", quantile=[0.1, 0.5, 0.9])
    predicted = model.predict(ROWS)
    np.testing.assert_allclose(model.explain(ROWS).sum(axis=1), predicted[:, 1], atol=1e-9)
    np.testing.assert_allclose(model.explain(ROWS, 0.9).sum(axis=1), predicted[:, 2], atol=1e-9)
    with pytest.raises(InputError, match=r"0\.7.*0\.9"):
        model.explain(ROWS, 0.7)


def test_a_column_named_base_keeps_its_name():
    frame = FRAME.rename(columns={"policy": "base"})
    found = fit(MonotoneRegressor, RISK, frame).explain(frame.head(2))
    assert list(found.columns[-2:]) == ["base", "base_"]
