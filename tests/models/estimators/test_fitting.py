from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from messy_table import CONSTRAINTS, loans, quick
from sklearn.model_selection import GridSearchCV

from monoreg import GradientPenalty, InputError, MixupSampler, audit
from monoreg.models import (
    MLP,
    AutoLatticeNetwork,
    BoostedTrees,
    MonotoneClassifier,
    MonotoneRegressor,
    load,
    save,
)
from monoreg.models.fitting.learner import FitResult, Learner
from monoreg.models.trees import boosted

FRAME, RISK = loans()
TREES = partial(BoostedTrees, trials=1)


def regressor(steps=60, **options):
    return MonotoneRegressor(**{"trainer": quick(steps), "random_state": 0} | options)


def context_of(*data, options=(), **arguments):
    """What a learner is given for this call of `fit`."""
    seen = []

    class Spy(Learner):
        @classmethod
        def learn(cls, context):
            seen.append(context)
            return FitResult(MLP(context.constraints, context.domain))

    MonotoneRegressor(model=Spy, random_state=0, **dict(options)).fit(*data, **arguments)
    return seen[0]


@pytest.mark.parametrize("factory", [None, TREES])
@pytest.mark.parametrize(("shape", "sign"), [("valley", 1), ("peak", -1)])
def test_a_shape_turns_where_the_columns_own_effect_does(shape, sign, factory, tmp_path):
    random = np.random.default_rng(0)
    age = random.uniform(18, 90, 1000)
    x = pd.DataFrame({"age": age, "record": age + random.normal(0, 15, 1000)})
    y = sign * (abs(age - 35) + 2 * x.record + random.normal(0, 2, 1000))
    model = regressor(model=factory, **{shape: ["age"]}).fit(x, y)
    assert model.encoding_.encoders[0].turn == pytest.approx(35, abs=6)
    swept = pd.DataFrame({"age": np.linspace(0, 110, 111), "record": 45})
    steps, turn = sign * np.diff(model.predict(swept)), int(model.encoding_.encoders[0].turn)
    assert steps[:turn].max() < 1e-9 and steps[turn + 1 :].min() > -1e-9
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(swept), model.predict(swept))
    if factory is None:
        assert audit(model).status == "proved"


def test_special_codes_get_a_score_each_outside_the_order():
    late = np.tile([0, 1, 2, 3, 96, 98], 100)
    y = np.select([late == 96, late == 98], [-2, 1.5], late)
    model = regressor(150, increasing=[0], special={0: [96, 98]}).fit(late[:, None], y)
    predicted = model.predict([[0], [3], [96], [98], [97]])
    np.testing.assert_allclose(predicted, [0, 3, -2, 1.5, 3], atol=0.3)
    verdict = audit(model, data=late[:, None])
    assert (verdict.status, verdict.outside, verdict.box["x0"]) == ("proved", 0, (0, 3))
    assert "96 or 98" in str(verdict)


def test_none_in_an_order_is_enforced():
    x = pd.DataFrame({"cover": [None, "basic", "full"] * 50})
    model = regressor(ordered={"cover": [None, "basic", "full"]}).fit(x, [3, 0, 1] * 50)
    assert np.diff(model.predict(x.head(3))).min() > -1e-12
    with pytest.raises(InputError, match="never the level 'None'"):
        model.set_params(ordered={"cover": ["None", "basic", "full"]}).fit(x, [3, 0, 1] * 50)


def test_a_group_is_held_out_whole_and_hides_its_targets_from_level_effects():
    groups = np.arange(1000) // 5
    y = np.random.default_rng(0).normal(size=200)[groups]
    x = pd.DataFrame({"number": groups, "customer": [f"c{group}" for group in groups]})
    context = context_of(x, y, groups=x.customer)
    train, held = (set(rows.x[:, 0].tolist()) for rows in (context.train, context.validation))
    assert not train & held and len(held) == 30
    assert context.train.x[:, -1].abs().max() == 0
    with pytest.raises(InputError, match="one group"):
        context_of(x, y, groups=np.zeros(1000))
    with pytest.raises(InputError, match="groups is missing in row 3"):
        context_of(x, y, groups=x.customer.mask(x.index == 3))


def test_validation_rows_take_weights():
    weight = np.arange(400.0)
    context = context_of(FRAME, RISK, validation=(FRAME, RISK, weight))
    np.testing.assert_allclose(context.validation.weight, weight / weight.mean(), rtol=1e-6)
    with pytest.raises(InputError, match=r"validation must be \(X, y\)"):
        context_of(FRAME, RISK, validation=FRAME)


def test_a_refit_does_not_enter_the_validation_response():
    new, risk = loans(seed=1)
    kept = regressor(model=partial(TREES, refit=False)).fit(FRAME, RISK, validation=(new, risk))
    again = regressor(model=TREES).fit(FRAME, RISK, validation=(new, risk))
    np.testing.assert_allclose(again.validation_response_, kept.predict(new))
    assert again.score(new, risk) > kept.score(new, risk)


@pytest.mark.slow
@pytest.mark.parametrize("factory", [None, AutoLatticeNetwork])
def test_rows_of_negligible_weight_change_little(factory):
    random = np.random.default_rng(0)
    level, size = random.integers(0, 150, 6000), random.uniform(0, 1, 6000)
    y = random.normal(size=150)[level] + np.sin(9 * size)
    x = pd.DataFrame({"level": [f"l{each}" for each in level], "size": size})
    x.loc[3000:, "size"] *= 1000
    y[3000:] = random.normal(0, 5, 3000)
    model = regressor(200, model=factory).fit(x, y, np.repeat([1, 1e-6], 3000))
    assert model.score(x[:3000], y[:3000]) > 0.85


@pytest.mark.parametrize("rows", [40, 400])
def test_the_scale_of_the_weights_changes_nothing(rows):
    x, y = FRAME[:rows], RISK[:rows]
    plain, *scaled = (regressor(3).fit(x, y, np.full(rows, w)) for w in (1, 2, 1e-60, 1e60))
    for model in scaled:
        np.testing.assert_array_equal(model.predict(x), plain.predict(x))


def test_a_small_table_of_repeated_rows_fits_as_a_larger_one_does():
    def fitted(repeats):
        x = np.tile(np.arange(6.0), repeats)[:, None]
        model = MonotoneClassifier(increasing=[0], trainer=quick(80), random_state=0)
        return model.fit(x, x[:, 0] > 2).predict_proba(x[:6])

    np.testing.assert_allclose(fitted(16), fitted(17), atol=0.05)


@pytest.mark.parametrize("unit", [2.0**-140, 2.0**-700, 2.0**90])
def test_the_fit_is_the_same_in_any_unit(unit):
    x, options = FRAME[["debt", "income"]] / [64, 2**20], {"increasing": [0], "decreasing": [1]}
    expected = regressor(20, **options).fit(x, RISK).predict(x)
    predicted = regressor(20, **options).fit(x * unit, RISK * unit).predict(x * unit)
    np.testing.assert_allclose(predicted / unit, expected, atol=1e-3)


def test_fits_in_two_threads_equal_a_fit_alone():
    def predictions(_):
        return regressor(15, **CONSTRAINTS).fit(FRAME, RISK).predict(FRAME)

    alone = predictions(0)
    with ThreadPoolExecutor(2) as pool:
        for each in pool.map(predictions, range(2)):
            np.testing.assert_array_equal(each, alone)


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, partial(torch.autocast, "cpu")]
)
def test_a_fit_is_the_same_in_any_mode_of_the_caller(mode):
    expected = regressor(15, **CONSTRAINTS).fit(FRAME, RISK).predict(FRAME)
    with mode():
        model = regressor(15, **CONSTRAINTS).fit(FRAME, RISK)
        assert audit(model, data=FRAME).status == "proved"
        np.testing.assert_array_equal(model.predict(FRAME), expected)


def test_a_grid_reaches_into_the_model_and_the_trainer():
    grid = {"trainer__lr": [1e-9, 0.01], "model__shrinkage": [2.0], "trainer__max_steps": [30]}
    search = GridSearchCV(MonotoneRegressor(random_state=0), grid, cv=2, error_score="raise")
    best = search.fit(FRAME[["debt"]], RISK).best_estimator_
    assert (best.trainer.lr, best.model.keywords) == (0.01, {"shrinkage": 2.0})
    assert best.get_params()["trainer__lr"] == 0.01
    for name in ("trainer__lrr", "model__shrinkages"):
        with pytest.raises(InputError, match="Did you mean"):
            MonotoneRegressor().set_params(**{name: 1})


def test_a_given_learning_rate_of_the_trees_is_used(monkeypatch):
    monkeypatch.setattr(boosted, "_MANY_ROWS", 0)
    model = regressor(model=partial(TREES, learning_rate=0.05)).fit(FRAME, RISK)
    assert "[learning_rate: 0.05]" in model.network_.booster.model_to_string()


@pytest.mark.parametrize("factory", [None, TREES])
def test_a_missing_flag_of_a_few_rows_is_shrunk(factory):
    x = pd.DataFrame({"debt": np.random.default_rng(0).random(1000)})
    y = x.debt.mask(x.index < 11, -1)
    model = regressor(increasing=["debt"], model=factory).fit(x.mask(y < 0), y)
    missing, best, median = model.predict(pd.DataFrame({"debt": [np.nan, 0, 0.5]}))
    assert best < missing < median + 0.05


def test_a_penalty_with_no_model_trains_the_lattice_network():
    penalty = partial(GradientPenalty.over, sampler=MixupSampler)
    model = regressor(1, increasing=["debt"], penalty=penalty).fit(FRAME[["debt"]], RISK)
    assert isinstance(model.network_, AutoLatticeNetwork)


def test_the_lattice_prior_is_weighed_by_the_poisson_dispersion():
    random = np.random.default_rng(0)
    x = pd.DataFrame({"age": random.uniform(0, 1, 8000), "years": random.uniform(0.002, 1, 8000)})
    y = random.poisson(0.2 * x.years)
    model = regressor(1, model=AutoLatticeNetwork, loss="poisson", exposure="years").fit(x, y)
    assert float(model.network_.prior) == pytest.approx(1 / (0.85 * y.sum()), rel=0.15)


def test_the_lattice_gets_a_ramp_at_a_jump_in_a_thin_tail(tmp_path):
    random = np.random.default_rng(0)
    x = np.minimum(50 + random.geometric(0.07, (4000, 1)), 150)
    y = random.poisson(np.where(x[:, 0] > 100, 4.0, 1.0))
    model = regressor(1, model=AutoLatticeNetwork, loss="poisson", increasing=[0]).fit(x, y)
    ramps = model.network_.ramps
    assert [100, 101] in np.c_[ramps.low, ramps.high].tolist()
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(x), model.predict(x))
