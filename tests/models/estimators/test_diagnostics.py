import numpy as np
import pandas as pd
import pytest
from messy_table import CONSTRAINTS, loans, quick

from monoreg.models import MonotoneClassifier, MonotoneRegressor
from monoreg.models.estimators.diagnostics import warn_of_leaks

FRAME, RISK = loans()
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def regressor(steps=1, **options):
    return MonotoneRegressor(trainer=quick(steps), random_state=0, **options)


@pytest.mark.parametrize(
    ("options", "sign"),
    [
        ({"decreasing": ["debt"]}, 1),
        ({"ordered": {"grade": list("DCBA")}}, 1),
        ({"increasing": ["debt"], "loss": "gamma"}, -1),
        ({"increasing": ["debt"], "loss": "quantile", "quantile": [0.3, 0.7]}, -1),
    ],
)
def test_a_constraint_that_the_data_go_against_is_named(options, sign):
    name = "grade" if "ordered" in options else "debt"
    with pytest.warns(UserWarning, match=f"strongly against the constraint on '{name}'"):
        regressor(40, **options).fit(FRAME, 1e-9 * np.exp(sign * RISK / 4))


def test_true_constraints_and_a_heavy_tail_draw_no_warning(recwarn):
    regressor(40, **CONSTRAINTS).fit(FRAME, np.exp(RISK))
    one_claim = FRAME.index == 1003
    regressor(loss="poisson").fit(FRAME, 1.0 * one_claim)
    years = np.where(one_claim, 1e4, 1)
    regressor(loss="gamma", exposure="years").fit(FRAME.assign(years=years), years * (RISK + 9))
    assert not recwarn


@pytest.mark.parametrize(
    ("wild", "message"),
    [
        ({1005: 99_999_999}, r"'risk' has 99999999\S* in row 1005, while"),
        ({1007: -1e7, 1009: 5e8}, "in row 1007 and 1 more"),
        (dict.fromkeys(range(1100, 1120), 9999), "in row 1100 and 19 more"),
    ],
)
def test_wild_targets_are_named(wild, message):
    y = RISK.copy()
    y[list(wild)] = list(wild.values())
    with pytest.warns(UserWarning, match=message):
        regressor().fit(FRAME, y)
    with pytest.warns(UserWarning, match=message):
        regressor().fit(FRAME, RISK, validation=(FRAME, y))


def test_a_wild_target_does_not_spoil_a_median():
    x = FRAME.drop(columns="town")
    with pytest.warns(UserWarning, match="row 1005"):
        model = regressor(60, loss="absolute").fit(x, RISK.mask(RISK.index == 1005, 1e8))
    assert model.score(x, RISK) > 0.7


def test_a_wild_weight_is_named():
    with pytest.warns(UserWarning, match="sample_weight gives row 1002 100% of all the weight"):
        regressor().fit(FRAME, RISK, np.where(FRAME.index == 1002, 1e7, 1))


def test_a_setting_that_the_loss_ignores_is_named():
    with pytest.warns(UserWarning, match="quantile is 0.9, but loss is 'absolute'"):
        regressor(loss="absolute", quantile=0.9).fit(FRAME, RISK)


def test_columns_that_give_the_target_away_are_named():
    y, noise = RISK > 1, np.random.default_rng(0).random(len(RISK))
    leaks = {
        "recovered": y * (1 + noise),
        "paid": noise - y,
        "closed on": FRAME.debt.mask(~y),
        "status": np.where(y, "late", np.where(noise < 0.5, "paid", "current")),
        "code": np.where(y, 2, np.where(noise < 0.5, 1, 3)),
    }
    frame = pd.concat([FRAME, pd.DataFrame(leaks)], axis=1).assign(strong=RISK + 2 * noise)
    fitted = MonotoneClassifier(trainer=quick(1)).fit(frame, y).fitted_
    with pytest.warns(UserWarning, match="'recovered', .* gives the target away"):
        assert warn_of_leaks(fitted, frame, y) == list(leaks)
    frame = FRAME.assign(doubled=2 * RISK)
    with pytest.warns(UserWarning, match="'doubled' gives the target away"):
        warn_of_leaks(regressor().fit(frame, RISK).fitted_, frame, RISK)
