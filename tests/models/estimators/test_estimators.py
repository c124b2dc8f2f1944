import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from messy_table import CONSTRAINTS, loans, quick, worst_step
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from monoreg import BoundPenalty, GradientPenalty, MixupSampler
from monoreg.errors import InputError
from monoreg.models import MLP, BoostedTrees, MonotoneClassifier, MonotoneRegressor
from monoreg.training import Trainer

FRAME, RISK = loans()
STATUS = pd.Series(np.where(RISK > 0, "Charged Off", "Fully Paid"), FRAME.index, name="status")


def regressor(steps=40, **options):
    return MonotoneRegressor(
        **{**CONSTRAINTS, "trainer": quick(steps), "random_state": 0} | options
    )


def classifier(steps=40, **options):
    given = {**CONSTRAINTS, "trainer": quick(steps), "positive_class": "Charged Off"}
    return MonotoneClassifier(random_state=0, **given | options)


@pytest.mark.slow
@parametrize_with_checks(
    [MonotoneClassifier(trainer=quick(30)), MonotoneRegressor(trainer=quick(60))]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_defaults_learn_a_raw_table():
    new, risk = loans(seed=1)
    model = MonotoneRegressor(**CONSTRAINTS, random_state=0).fit(FRAME, RISK)
    assert model.score(new, risk) > 0.8
    assert worst_step(model.predict, new) < 1e-12


@pytest.mark.filterwarnings("ignore:The data go strongly against")
@pytest.mark.parametrize("loss", ["squared", "absolute", "quantile", "poisson"])
def test_the_guarantee_holds_against_an_opposing_target(loss):
    model = regressor(loss=loss, quantile=0.9 if loss == "quantile" else 0.5)
    model.fit(FRAME, np.exp(-RISK / 2))
    assert worst_step(model.predict, FRAME) < 1e-12


def test_constraints_are_about_the_positive_class():
    model = classifier(100).fit(FRAME, STATUS)
    assert list(model.classes_) == ["Charged Off", "Fully Paid"]
    assert model.score(FRAME, STATUS) > 0.85
    assert worst_step(lambda rows: model.predict_proba(rows)[:, 0], FRAME) < 1e-12
    odds = model.decision_function(FRAME)
    np.testing.assert_allclose(
        1 / (1 + np.exp(-odds)), model.predict_proba(FRAME)[:, 1], atol=1e-12
    )


def test_text_labels_warn_as_the_second_class_is_taken():
    with pytest.warns(UserWarning, match="probability of 'Fully Paid'.*positive_class"):
        classifier(1, positive_class=None).fit(FRAME, STATUS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "statistic"),
    [
        ({"loss": "squared"}, np.mean),
        ({"loss": "poisson"}, np.mean),
        ({"loss": "absolute"}, np.median),
        ({"loss": "quantile", "quantile": 0.9}, partial(np.quantile, q=0.9)),
    ],
)
def test_each_loss_predicts_its_statistic(options, statistic):
    x = np.repeat([0.0, 1.0], 1500)[:, None]
    y = np.random.default_rng(0).exponential(1e6 * (1 + 2 * x[:, 0]))
    model = MonotoneRegressor(increasing=[0], trainer=quick(200), random_state=0, **options)
    expected = [statistic(y[:1500]), statistic(y[1500:])]
    model.fit(x, y, validation=(x, y))  # A held-out sample has statistics of its own.
    np.testing.assert_allclose(model.predict([[0], [1]]), expected, rtol=0.03)


def test_sample_weights_move_the_fit():
    random = np.random.default_rng(0)
    x, y = random.integers(0, 2, (2000, 1)), random.random(2000) < 0.5
    weight = np.where(y == x[:, 0], 4.0, 1.0)
    model = MonotoneClassifier(trainer=quick(150), random_state=0).fit(x, y, weight)
    np.testing.assert_allclose(model.predict_proba([[0], [1]])[:, 1], [0.2, 0.8], atol=0.05)


def test_a_fit_is_repeatable_and_leaves_the_random_state_alone():
    state = torch.get_rng_state()
    first, second = (regressor(5).fit(FRAME, RISK) for _ in range(2))
    assert torch.equal(torch.get_rng_state(), state)
    again = pickle.loads(pickle.dumps(second))
    np.testing.assert_array_equal(first.predict(FRAME), again.predict(FRAME.iloc[:, ::-1]))


def test_any_model_and_penalty_can_be_chosen():
    penalty = partial(GradientPenalty.over, sampler=MixupSampler)
    free = regressor(100, model=MLP).fit(FRAME, -RISK)
    held = regressor(100, model=MLP, penalty=penalty, penalty_weight=1e3).fit(FRAME, -RISK)
    assert worst_step(held.predict, FRAME) < worst_step(free.predict, FRAME) / 10


@pytest.mark.slow
def test_a_penalty_that_flattens_the_model_draws_a_warning(recwarn):
    options = {"model": MLP, "penalty": BoundPenalty, "trainer": Trainer(lr=0.02, max_steps=150)}
    frame = FRAME[["debt"]].fillna(0)
    options |= {"increasing": ["debt"], "decreasing": None, "ordered": None}
    regressor(**options).fit(frame, frame.debt)
    assert not recwarn
    with pytest.warns(UserWarning, match="every row the same prediction.*directions"):
        regressor(**options).fit(frame, -frame.debt)


def test_lightgbm_fits_and_keeps_the_constraints():
    model = classifier(model=partial(BoostedTrees, trials=4)).fit(FRAME, STATUS)
    assert model.score(FRAME, STATUS) > 0.85
    assert worst_step(model.response, FRAME) == 0
    assert model.n_parameters_ > 10


@pytest.mark.parametrize("refit", [True, False])
def test_repaired_trees_grow_freely_and_keep_the_constraints(refit):
    trees = partial(BoostedTrees, trials=1, learning_rate=0.3, refit=refit, repaired=True)
    model = classifier(model=trees).fit(FRAME, STATUS)
    assert "monotone_constraints=" not in model.network_.architecture["booster"]
    assert model.score(FRAME, STATUS) > 0.85
    assert worst_step(model.response, FRAME) == 0
    assert model.audit().status == "proved"


def test_repaired_trees_with_nothing_to_repair():
    x = np.c_[np.ones(50), np.arange(50)]
    model = MonotoneRegressor(increasing=[0], model=partial(BoostedTrees, trials=1, repaired=True))
    assert model.fit(x, x[:, 1] % 25).audit().status == "proved"
    assert model.fit(x, np.ones(50)).predict(x[:1]) == pytest.approx(1)


def test_pipelines_searches_and_inspection():
    frame = FRAME[["debt", "income"]].fillna(5e4)
    steps = StandardScaler().set_output(transform="pandas"), regressor(ordered=None)
    search = GridSearchCV(make_pipeline(*steps), {"monotoneregressor__loss": ["absolute"]}, cv=2)
    assert search.fit(frame, RISK).best_score_ > 0.3
    model = regressor().fit(FRAME, RISK)
    curve = partial_dependence(model, FRAME, ["debt"], grid_resolution=8)["average"][0]
    assert np.diff(curve).min() >= 0 and np.ptp(curve) > 1
    importance = permutation_importance(model, FRAME, RISK, n_repeats=1, random_state=0)
    assert FRAME.columns[importance.importances_mean.argmax()] in ("debt", "income")


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (classifier(), STATUS.mask(STATUS.index == 1007), "'status' is missing.*row 1007"),
        (classifier(), ["Charged Off"] * 400, "one class only"),
        (classifier(), FRAME.grade, "Only binary.*4 classes.*sum to 1"),
        (classifier(), RISK, "continuous. Use MonotoneRegressor"),
        (classifier(positive_class="Late"), STATUS, "positive_class is 'Late'"),
        (regressor(), STATUS, "'status' holds numbers.*row 1000"),
        (regressor(), RISK[:5], "400 rows.*has 5"),
        (regressor(loss="poison"), RISK, "Did you mean 'poisson'"),
        (regressor(loss="poisson"), RISK, "targets of 0 or more"),
        (regressor(loss="quantile", quantile=90), RISK, "quantile is 90"),
        (regressor(validation_fraction=2.0), RISK, "validation_fraction is 2"),
        (regressor(model=torch.nn.Linear(1, 1)), RISK, "class or function that builds"),
        (regressor(model=BoostedTrees, loss="absolute"), RISK, "LightGBM cannot keep"),
    ],
)
def test_bad_input_is_named(model, y, message):
    with pytest.raises(InputError, match=message):
        model.fit(FRAME, y)


def test_a_bad_weight_is_named():
    with pytest.raises(InputError, match="sample_weight has -1.0 in row 1002"):
        regressor().fit(FRAME, RISK, np.where(FRAME.index == 1002, -1, 1))


def test_an_mlp_takes_its_activation_by_name():
    network = regressor(2, model=partial(MLP, activation="elu")).fit(FRAME, RISK).network_
    assert sum(isinstance(layer, torch.nn.ELU) for layer in network.modules()) == 2
    with pytest.raises(ValueError, match=r"Unknown activation 'rellu'.*relu"):
        regressor(2, model=partial(MLP, activation="rellu")).fit(FRAME, RISK)
