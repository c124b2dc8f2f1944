"""Generated data under covariate shift, after Monteiro et al. (2022)."""

import numpy as np
import pandas as pd

from monoreg.data.table import Table, hold_out
from monoreg.errors import InputError


def shifted(
    features: int = 100,
    rows: int = 10_000,
    constrained: float = 0.2,
    shift: float = 0.8,
    seed: int = 0,
) -> Table:
    """Training points on a subspace of 0.3 * `features` dimensions, and test points off it.

    Uniform points are lifted by a random matrix A, and test points by (1 - shift) A + shift B for
    a fresh B. The target adds an increasing function of each of the first `constrained` share of
    the features, and a wave in each of the rest. It is standardised on the training rows.
    """
    if features < 4 or not 0 < constrained < 1 or not 0 <= shift <= 1:
        raise InputError("data=shift needs features >= 4, 0 < constrained < 1 and 0 <= shift <= 1.")
    rng = np.random.default_rng(seed)
    latent, rising = round(0.3 * features), max(1, round(constrained * features))
    lift, fresh = rng.normal(0, np.sqrt(3 / latent), (2, latent, features))
    weight, bend = rng.uniform(0.5, 1.5, features), rng.uniform(-1, 1, features)
    names = [f"x{column}" for column in range(features)]

    def draw(count: int, matrix: np.ndarray) -> pd.DataFrame:
        x = rng.uniform(-1, 1, (count, latent)) @ matrix
        terms = np.hstack([np.tanh(x + bend)[:, :rising], np.sin(x + np.pi * bend)[:, rising:]])
        return pd.DataFrame(x, columns=names).assign(y=terms @ weight)

    train, test = draw(rows, lift), draw(rows // 5, (1 - shift) * lift + shift * fresh)
    mean, deviation = train.y.mean(), train.y.std()
    train, test = (part.assign(y=(part.y - mean) / deviation) for part in (train, test))
    return Table(*hold_out(train, 0.2, seed), test, "y", "regression", names[:rising])
