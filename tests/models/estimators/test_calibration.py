from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from messy_table import quick

from monoreg.models import MLP, MonotoneRegressor
from monoreg.models.fitting.learner import FitResult, Learner

TRAINED = 1200


def skewed(rows=6000):
    """Most targets lie just above a floor, and a few far above it."""
    random = np.random.default_rng(0)
    x = pd.DataFrame({"size": random.random(rows), "heavy": random.random(rows) < 0.2})
    y = 10 * x["size"] + 20 * x.heavy + random.normal(0, 0.2, rows)
    return x, (y + (random.random(rows) < 0.1) * random.uniform(5, 20, rows)).to_numpy()


def coverage(model, x, y, weight=None):
    covered = y[:, None] <= model.predict(x).reshape(len(y), -1)
    return np.average(covered, axis=0, weights=weight)


@pytest.mark.parametrize(
    ("options", "levels"),
    [
        ({"loss": "quantile", "quantile": [0.1, 0.5, 0.9]}, [0.1, 0.5, 0.9]),
        ({"loss": "absolute"}, [0.5]),
        ({"loss": "quantile", "quantile": 0.1, "model": partial(MLP, hidden=[8])}, [0.1]),
    ],
)
def test_quantiles_of_a_skewed_target_cover_new_rows(options, levels):
    x, y = skewed()
    model = MonotoneRegressor(increasing=["size"], trainer=quick(60), random_state=0, **options)
    model.fit(x[:TRAINED], y[:TRAINED])
    np.testing.assert_allclose(coverage(model, x[TRAINED:], y[TRAINED:]), levels, atol=0.04)


def test_coverage_is_of_the_weight():
    x, y = skewed()
    weight = np.where(y > 10 * x["size"] + 20 * x.heavy, 4.0, 1.0)
    model = MonotoneRegressor(loss="quantile", quantile=0.3, trainer=quick(60), random_state=0)
    model.fit(x[:3000], y[:3000], weight[:3000])
    assert coverage(model, x[3000:], y[3000:], weight[3000:]) == pytest.approx(0.3, abs=0.04)


class Memory(Learner):
    """Repeats the target of each training row, and gives 0 for any other."""

    @classmethod
    def learn(cls, context):
        known, targets = context.train.x[:, 0], context.train.y
        return FitResult(lambda x: (x[:, :1] == known).float() @ targets[:, None])


@pytest.mark.parametrize("groups", [None, np.arange(TRAINED) // 3])
def test_the_level_is_not_set_on_rows_that_the_model_has_seen(groups):
    x, y = np.arange(6000.0)[:, None], np.random.default_rng(0).exponential(size=6000)
    model = MonotoneRegressor(loss="quantile", quantile=[0.2, 0.8], model=Memory, random_state=0)
    model.fit(x[::5], y[::5], groups=groups)
    np.testing.assert_allclose(coverage(model, x[1:-5:5], y[1:-5:5]), [0.2, 0.8], atol=0.04)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("constant", [0.0, 1e-6, -3e12])
def test_a_constant_target_is_predicted_in_any_unit(constant, loss):
    x = torch.rand(50, 2).numpy()
    model = MonotoneRegressor(loss=loss, trainer=quick(2))
    model.fit(x, np.full(50, constant), validation=(x, x[:, 0]) if loss == "squared" else None)
    np.testing.assert_allclose(model.predict(x), constant, rtol=1e-12, atol=1e-30)
