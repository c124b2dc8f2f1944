from functools import partial

import numpy as np
import pandas as pd
import pytest
from messy_table import quick

from monoreg import InputError
from monoreg.models import (
    AutoLatticeNetwork,
    Blend,
    BoostedTrees,
    Crystals,
    DeepLatticeNetwork,
    MinMaxNetwork,
    MonotoneClassifier,
    MonotoneRegressor,
    load,
    save,
)

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"spend": RANDOM.uniform(0, 100, 400), "region": RANDOM.choice(["n", "s"], 400)})
# It has diminishing returns, and a ripple that a free model would follow.
SALES = np.sqrt(X.spend) + np.sin(X.spend / 5) / 2 + (X.region == "n")


@pytest.mark.parametrize(
    ("options", "y"),
    [
        ({"concave": ["spend"], "increasing": ["spend"]}, SALES),
        ({"concave": ["spend"], "model": Blend, "loss": "absolute"}, SALES - X.spend / 8),
        ({"convex": ["spend"], "decreasing": ["spend"], "loss": "gamma"}, 15 - SALES),
    ],
)
def test_a_curvature_holds_on_the_raw_column(options, y, tmp_path):
    model = MonotoneRegressor(trainer=quick(80), random_state=0, **options).fit(X, y)
    assert model.score(X, y) > 0.6
    assert model.audit().status == "proved"
    save(model, tmp_path / "model")
    grid = np.linspace(X.spend.min(), X.spend.max(), 50)
    for region in "ns":
        curve = load(tmp_path / "model").predict(pd.DataFrame({"spend": grid, "region": region}))
        bends = np.diff(curve, 2) * (1 if "convex" in options else -1)
        assert bends.min() > -1e-5 and bends.max() > 1e-3


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (MonotoneClassifier(convex=["spend"]), "convex in column 'spend': a probability"),
        (MonotoneRegressor(concave=["spend"], loss="poisson"), "concave .* 'spend': the log link"),
        (
            MonotoneRegressor(convex=["spend"], loss="quantile", quantile=[0.1, 0.9]),
            "convex in column 'spend': several quantiles",
        ),
    ],
)
def test_a_link_that_would_lose_the_curvature_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(X, (SALES > 7).astype(int))


@pytest.mark.parametrize(
    "model",
    [
        *(AutoLatticeNetwork, BoostedTrees, Crystals, DeepLatticeNetwork, MinMaxNetwork),
        partial(Blend, members=[BoostedTrees]),
    ],
)
def test_a_model_that_cannot_keep_the_curvature_is_refused_by_name(model):
    name = getattr(model, "__name__", "BoostedTrees")
    with pytest.raises(InputError, match=f"{name} cannot .*concave"):
        MonotoneRegressor(concave=["spend"], model=model).fit(X, SALES)
