"""Claim frequency on freMTPL2freq, beside a GLM and monotone LightGBM.

python scripts/benchmarks/tables/bench_claims.py freMTPL2freq.csv [--seeds 0 1 2] [--models default]

Each seed trains on 60,000 random policies and tests on the rest.
"""

import argparse
import time
import warnings
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, StandardScaler

from monoreg.models import AutoLatticeNetwork, Blend, BoostedTrees, MonotoneRegressor
from monoreg.models.additive.model import AdditiveModel

_TRAINING_ROWS = 60_000
_MODELS: dict[str, dict[str, Any]] = {
    "lightgbm": {"model": BoostedTrees},
    "lattice": {"model": AutoLatticeNetwork},
    "additive": {"model": partial(AdditiveModel, pairs=10)},
    "default": {},
    "blend": {"model": Blend},
}


def glm(train: pd.DataFrame, y: pd.Series, test: pd.DataFrame) -> np.ndarray:
    """Banded ages and power, the logs of bonus-malus and density, and an indicator a level."""
    bands = KBinsDiscretizer(8, quantile_method="averaged_inverted_cdf")
    columns = make_column_transformer(
        (bands, ["DrivAge", "VehAge", "VehPower"]),
        (StandardScaler(), ["BonusMalus", "Density"]),
        (OneHotEncoder(handle_unknown="ignore"), ["VehBrand", "VehGas", "Area", "Region"]),
    )
    model = make_pipeline(columns, PoissonRegressor(alpha=1e-4, solver="newton-cholesky"))
    train, test = (
        x.assign(BonusMalus=np.log(x.BonusMalus), Density=np.log(x.Density)) for x in (train, test)
    )
    model.fit(train, y / train.Exposure, poissonregressor__sample_weight=train.Exposure)
    return model.predict(test) * test.Exposure.to_numpy()


def measure(frame: pd.DataFrame, name: str, seed: int) -> dict[str, Any]:
    x = frame.sample(frac=1, random_state=seed).drop(columns="IDpol")
    y = x.pop("ClaimNb")
    train, test, actual = x[:_TRAINING_ROWS], x[_TRAINING_ROWS:], y[_TRAINING_ROWS:].to_numpy()
    started = time.process_time()
    if name == "glm":
        predicted = glm(train, y[:_TRAINING_ROWS], test)
    else:
        model = MonotoneRegressor(
            loss="poisson",
            exposure="Exposure",
            increasing=["BonusMalus", "Density"],
            random_state=seed,
            **_MODELS[name],
        )
        predicted = model.fit(train, y[:_TRAINING_ROWS]).predict(test)
    groups = {"under 25": test.DrivAge < 25, "BonusMalus over 100": test.BonusMalus > 100}
    return {
        "model": name,
        "seed": seed,
        "deviance": mean_poisson_deviance(actual, predicted),
        **{key: predicted[rows].sum() / actual[rows].sum() for key, rows in groups.items()},
        "seconds": time.process_time() - started,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--models", nargs="+", default=["glm", *_MODELS])
    given = parser.parse_args()
    warnings.filterwarnings("ignore", "Bins whose width")
    frame = pd.read_csv(given.path)
    results = []
    for seed, name in product(given.seeds, given.models):
        results.append(measure(frame, name, seed))
        print(pd.DataFrame(results[-1:]).round(5).to_dict("records")[0], flush=True)
    means = pd.DataFrame(results).drop(columns="seed").groupby("model", sort=False).mean()
    print(means.round(5).to_string())


if __name__ == "__main__":
    main()
