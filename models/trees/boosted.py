"""Monotone LightGBM, tuned on validation rows: the peer that our models are set against."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monoreg.arguments import check_integer
from monoreg.errors import InputError, require
from monoreg.models.fitting.learner import Rows
from monoreg.models.fitting.objectives import Objective
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain

_OBJECTIVES = {"squared": "l2", "poisson": "poisson", "logistic": "binary"}


class BoostedTrees:
    """Gradient-boosted trees with LightGBM's monotone constraints; an estimator's ``model``.

    ``fit`` grows ``trials`` boosters, each stopped early on the validation rows, and keeps the
    best. The first three settings are fixed and the others drawn at random. Calling the model
    maps (rows, features) to (rows, 1) as an array. It is no torch module, so a penalty cannot
    train it and an audit can only search it.
    """

    def __init__(
        self,
        constraints: Constraints,
        domain: Domain,
        *,
        data: Tensor | None = None,
        trials: int = 12,
        learning_rate: float = 0.05,
        booster: str | None = None,
    ) -> None:
        require("lightgbm", extra="lightgbm")
        self.architecture: dict[str, Any] = {
            "constraints": constraints,
            "domain": domain,
            "trials": check_integer("trials", trials),
            "learning_rate": learning_rate,
            "booster": booster,
        }

    def fit(self, train: Rows, validation: Rows, loss: Objective, seed: int) -> None:
        """Tune and keep the booster with the least validation loss."""
        lightgbm = require("lightgbm", extra="lightgbm")
        given = self.architecture
        if loss.name not in _OBJECTIVES:
            raise InputError(
                f"LightGBM cannot keep constraints under the {loss.name} loss. Use another model."
            )
        shared = {
            "objective": _OBJECTIVES[loss.name],
            "monotone_constraints": given["constraints"].directions(given["domain"]),
            # "advanced" fits a little more freely, but is known to break the constraints.
            "monotone_constraints_method": "intermediate",
            "learning_rate": given["learning_rate"],
            "feature_pre_filter": False,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": torch.get_num_threads(),
            "seed": seed,
            "verbosity": -1,
        }
        start = loss.centre if loss.link_name == "logit" else 0.0
        fitting, held = (
            lightgbm.Dataset(
                x.numpy(), y.numpy(), weight=w.numpy(), init_score=np.full(len(y), start)
            )
            for x, y, w in (train, validation)
        )
        boosters = (
            lightgbm.train(
                shared | settings,
                fitting,
                num_boost_round=3000,
                valid_sets=[held],
                callbacks=[lightgbm.early_stopping(40, verbose=False)],
            )
            for settings in _settings(given["trials"], len(train.y), np.random.default_rng(seed))
        )
        best = min(boosters, key=lambda booster: min(booster.best_score["valid_0"].values()))
        given["booster"] = best.model_to_string()
        vars(self).pop("_booster", None)

    @property
    def leaves(self) -> int:
        """The number of learned values."""
        return sum(tree["num_leaves"] for tree in self._booster.dump_model()["tree_info"])

    def __call__(self, rows: Any) -> np.ndarray:
        inputs = np.asarray(rows, dtype=np.float32)
        threads = torch.get_num_threads()
        return self._booster.predict(inputs, raw_score=True, num_threads=threads)[:, None]

    @cached_property
    def _booster(self) -> Any:
        return require("lightgbm", extra="lightgbm").Booster(model_str=self.architecture["booster"])


def _settings(trials: int, rows: int, random: np.random.Generator) -> list[dict[str, Any]]:
    def log_uniform(low: float, high: float) -> float:
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    largest_leaf = float(np.clip(rows / 8, 3, 200))
    fixed = [
        {
            "num_leaves": leaves,
            "min_data_in_leaf": int(min(20, largest_leaf)),
            "feature_fraction": share,
        }
        for leaves, share in ((31, 0.6), (12, 0.3), (4, 0.6))
    ]
    drawn = [
        {
            "num_leaves": round(log_uniform(3, np.clip(rows / 20, 8, 96))),
            "min_data_in_leaf": round(log_uniform(3, largest_leaf)),
            "feature_fraction": random.uniform(0.2, 1),
            "bagging_fraction": random.choice([0.6, 0.8, 1.0, 1.0]),
            "bagging_freq": 1,
            "lambda_l2": log_uniform(0.01, 30),
        }
        for _ in range(trials - len(fixed))
    ]
    return (fixed + drawn)[:trials]
