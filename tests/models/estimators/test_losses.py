from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from messy_table import CONSTRAINTS, loans, quick, worst_step
from sklearn.metrics import mean_tweedie_deviance

from monoreg import InputError, audit
from monoreg.models import MLP, BoostedTrees, MonotoneClassifier, MonotoneRegressor, load, save
from monoreg.models.fitting.multi_output import OBJECTIVES

FRAME, RISK = loans()
RANDOM = np.random.default_rng(0)
POLICIES = FRAME.assign(years=RANDOM.uniform(0.05, 1, 400))
CLAIMS = pd.Series(RANDOM.poisson(np.exp(RISK / 3) * POLICIES.years), FRAME.index, name="claims")
RATINGS = ["low", "mid", "high"]
RATING = pd.cut(RISK, [-99, -0.7, 0.7, 99], labels=RATINGS).astype(str).rename("rating")
TREES = partial(BoostedTrees, trials=1)


def make(kind=MonotoneRegressor, steps=30, **options):
    return kind(**CONSTRAINTS | {"trainer": quick(steps), "random_state": 0} | options)


def assert_proved_and_saved(model, frame, path):
    assert audit(model).status == "proved"
    save(model, path / "model")
    np.testing.assert_array_equal(load(path / "model").response(frame), model.response(frame))


@pytest.mark.parametrize(("loss", "extra"), [("poisson", 0), ("tweedie", 0), ("gamma", 0.1)])
def test_a_log_link_is_proportional_to_exposure_and_balanced(loss, extra, tmp_path):
    y, weight = CLAIMS + extra, np.linspace(1, 3, 400)
    model = make(loss=loss, exposure="years").fit(POLICIES, y, weight)
    predicted = model.predict(POLICIES)
    assert weight @ predicted == pytest.approx(weight @ y, rel=1e-9)
    assert (model.predict(POLICIES.assign(years=POLICIES.years * 64)) == 64 * predicted).all()
    np.testing.assert_allclose(
        model.fitted_.linear(model.fitted_.read(POLICIES)), np.log(predicted)
    )
    assert_proved_and_saved(model, POLICIES, tmp_path)


@pytest.mark.parametrize(("name", "power"), [("poisson", 1), ("tweedie", 1.3), ("gamma", 2)])
def test_the_deviances_are_scikit_learns(name, power):
    y, output = np.array([0.2, 1.0, 1.8]), torch.tensor([[0.3], [-1.0], [2.0]], dtype=torch.float64)
    objective = OBJECTIVES[name].fit(y, np.ones(3), power=power)
    expected = mean_tweedie_deviance(y, objective.link(output), power=power)
    assert 2 * objective(output, torch.tensor(y)).mean() == pytest.approx(expected)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_gradients_and_parts_agree_with_the_loss(name):
    y = np.arange(30.0) % (2 if name == "logistic" else 3) + (name == "gamma")
    objective = OBJECTIVES[name].fit(
        y, np.ones(30), quantile=0.8 if name != "quantiles" else [0.2, 0.9]
    )
    torch.manual_seed(0)
    output, y = torch.randn(2, 30, objective.width, requires_grad=True), objective.scaled(y)
    loss = objective(output, y)
    (gradient,) = torch.autograd.grad(loss.sum(), output)
    torch.testing.assert_close(objective.derivatives(output, y)[0], gradient)
    parts = [objective.part(k, y) for k in range(objective.width)]
    summed = sum(one(output[..., [k]], t) * used for k, (one, t, used) in enumerate(parts))
    torch.testing.assert_close(summed, loss)


def test_quantiles_cover_and_never_cross(tmp_path):
    x = pd.DataFrame({"size": RANDOM.uniform(0, 1, 3000)})
    y = 3 * x["size"] + RANDOM.normal(0, 0.3 + x["size"] / 2)
    levels = [0.1, 0.5, 0.52, 0.9]
    options = {"loss": "quantile", "quantile": levels, "trainer": quick(120), "random_state": 0}
    model = MonotoneRegressor(increasing=["size"], **options).fit(x, y)
    np.testing.assert_allclose(
        (y.to_numpy()[:, None] <= model.predict(x)).mean(0), levels, atol=0.03
    )
    assert model.score(x, y) > 0.3
    torch.manual_seed(0)
    for weight in model.network_.parameters():
        weight.data.add_(torch.randn_like(weight))
    swept = model.predict(pd.DataFrame({"size": np.linspace(-0.4, 1.4, 200)}))
    assert np.diff(swept, axis=1).min() >= 0 and np.diff(swept, axis=0).min() > -1e-9
    assert_proved_and_saved(model, x, tmp_path)


@pytest.mark.parametrize("factory", [None, TREES])
def test_each_chance_of_reaching_a_class_obeys_the_constraints(factory, tmp_path):
    model = make(MonotoneClassifier, 80, classes=RATINGS, model=factory).fit(FRAME, RATING)
    chances = model.predict_proba(FRAME)
    assert model.classes_.tolist() == sorted(RATINGS) and model.score(FRAME, RATING) > 0.7
    assert chances.min() >= 0 and np.allclose(chances.sum(1), 1)
    high, _, mid = chances.T
    np.testing.assert_allclose(model.response(FRAME), np.c_[mid + high, high])
    odds = model.fitted_.linear(model.fitted_.read(FRAME))
    np.testing.assert_allclose(1 / (1 + np.exp(-odds)), model.response(FRAME))
    assert worst_step(model.response, FRAME) < 1e-12
    save(model, tmp_path / "model")
    assert (load(tmp_path / "model").predict(FRAME) == model.predict(FRAME)).all()


def test_an_ordered_categorical_and_two_listed_classes_give_their_order():
    ordered = RATING.astype(pd.CategoricalDtype(RATINGS, ordered=True))
    assert make(MonotoneClassifier, 1).fit(FRAME, ordered).ordered_classes_.tolist() == RATINGS
    model = make(MonotoneClassifier, 1, classes=["low", "high"])
    assert model.fit(FRAME, RATING.replace("mid", "low")).positive_class_ == "high"


def test_a_counterexample_names_its_quantile():
    model = make(model=MLP, loss="quantile", quantile=[0.2, 0.8]).fit(FRAME, -RISK)
    worst = audit(model, data=FRAME, budget=4).counterexamples[0]
    column = model.fitted_.output_names.index(worst.output)
    pair = model.predict(pd.DataFrame([worst.before, worst.after]))[:, column]
    assert tuple(pair) == pytest.approx(worst.outputs)


@pytest.mark.parametrize("years", [0, -1, np.nan])
def test_a_bad_exposure_is_named(years):
    spoilt = POLICIES.assign(years=POLICIES.years.mask(POLICIES.index > 1004, years))
    model = make(steps=1, loss="poisson", exposure="years")
    with pytest.raises(InputError, match="exposure 'years' has .* in row 1005"):
        model.fit(spoilt, CLAIMS)
    with pytest.raises(InputError, match="exposure 'years' has .* in row 1005"):
        model.fit(POLICIES, CLAIMS).predict(spoilt.head(7))


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (
            make(loss="gamma"),
            (CLAIMS + 1).mask(FRAME.index > 1002, 0),
            "'claims' has 0 in row 1003",
        ),
        (make(loss="tweedie", power=2), CLAIMS, "power is 2.*gamma"),
        (make(exposure="years"), CLAIMS, "needs a log link"),
        (make(loss="poisson", exposure="year"), CLAIMS, "Did you mean 'years'"),
        (make(loss="poisson", exposure=POLICIES.years), CLAIMS, "names one column"),
        (make(loss="poisson", exposure="debt"), CLAIMS, "both increasing and exposure"),
        (make(quantile=[0.1, 0.9]), RISK, "loss is 'squared'"),
        (make(loss="quantile", quantile=[0.9, 0.1]), RISK, "lowest to highest"),
        (make(MonotoneClassifier, classes=["low", "mid"]), RATING, "'rating' has 'high' in row 10"),
        (make(MonotoneClassifier, classes=[*RATINGS, "top"]), RATING, "no row of the class 'top'"),
        (make(MonotoneClassifier, classes=RATINGS, positive_class="mid"), RATING, "Leave pos"),
    ],
)
def test_bad_input_is_named(model, y, message):
    with pytest.raises(InputError, match=message):
        model.fit(POLICIES, y)
