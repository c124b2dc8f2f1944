"""Monotone LightGBM, tuned on validation rows: the peer that our models are set against."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from monoreg.arguments import check_integer, check_number
from monoreg.encoding.expansion import Input
from monoreg.errors import InputError, require
from monoreg.frontends.boosters.lightgbm import booster_part
from monoreg.frontends.boosters.threads import must_use_one_thread
from monoreg.ir.features import Features
from monoreg.ir.terms import Term
from monoreg.models.fitting.learner import EncodedRows, FitContext, FitResult, Learner
from monoreg.models.fitting.objectives import Objective, Tweedie
from monoreg.models.trees.repaired import repaired_booster
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain
from monoreg.training.threads import threads_for

_OBJECTIVES = {
    "squared": "l2",
    "poisson": "poisson",
    "gamma": "gamma",
    "tweedie": "tweedie",
    "logistic": "binary",
}
_TUNED = ("num_leaves", "min_data_in_leaf", "feature_fraction", "cat_smooth")
# The usual setting first, and then ones for small, noisy and large tables.
_FIRST_SETTINGS = (
    (31, 20, 0.6, 10),
    (8, 20, 0.4, 50),
    (4, 10, 0.6, 10),
    (16, 5, 0.8, 10),
    (31, 50, 0.8, 100),
    (96, 20, 0.6, 30),
)
_MOST_ROUNDS, _PATIENCE = 2500, 40
_USUAL_LEARNING_RATE = 0.05
_MANY_ROWS = 85_000  # From here on "auto" doubles the learning rate, which halves the time.
# What LightGBM does between two waits for its threads, in the multiply-adds of `threads_for`.
_WORK_TO_GROW_A_CELL, _WORK_TO_SCORE_A_ROW = 100, 1e6
_REFIT_ROUNDS = 1.1  # More rows bear more rounds.


class BoostedTrees(Learner):
    """Gradient-boosted trees with LightGBM's monotone constraints; an estimator's ``model``.

    It grows ``trials`` boosters, each stopped early on the validation rows. The first six
    settings are fixed and the others drawn at random. With ``refit``, the best is grown again on
    the training and validation rows together. Text columns are LightGBM's own categories.

    With ``repaired``, the trees grow without the constraints, and then get new leaves that keep
    them, as in `monoreg.repair`. That takes longer, and often fits a little better.

    ``learning_rate="auto"`` is 0.05, or 0.1 from 85,000 training rows on.

    Calling the model maps (rows, features) to (rows, 1) as an array. It is no torch module, so a
    penalty cannot train it.

    >>> from functools import partial
    >>> from monoreg.models import MonotoneRegressor
    >>> x = np.arange(200.0)[:, None]
    >>> model = MonotoneRegressor(increasing=[0], model=partial(BoostedTrees, trials=1))
    >>> model.fit(x, x[:, 0] > 99).predict([[0], [1000]]).round().astype(int).tolist()
    [0, 1]
    """

    level_codes = True

    def __init__(
        self,
        constraints: Constraints,
        domain: Domain,
        *,
        data: Tensor | None = None,
        trials: int = 12,
        learning_rate: float | Literal["auto"] = "auto",
        refit: bool = True,
        repaired: bool = False,
        booster: str | None = None,
    ) -> None:
        require("lightgbm", extra="lightgbm")
        if learning_rate != "auto":
            learning_rate = check_number("learning_rate", learning_rate)
        self.architecture: dict[str, Any] = {
            "constraints": constraints,
            "domain": domain,
            "trials": check_integer("trials", trials),
            "learning_rate": learning_rate,
            "refit": refit,
            "repaired": repaired,
            "booster": booster,
        }

    @classmethod
    def learn(cls, context: FitContext, **options: Any) -> FitResult:
        model = cls(context.constraints, context.domain, **options)
        return FitResult(model, held_out_outputs=model._grow(context))

    def _grow(self, context: FitContext) -> Tensor:
        """Tune, and keep the best booster. Returns its validation outputs from before any refit."""
        train, validation, loss = context.train, context.validation, context.objective
        seed, inputs = context.seed, context.inputs
        lightgbm = require("lightgbm", extra="lightgbm")
        shared = self._parameters(loss, len(train.y), seed)
        fitting = _dataset([train], loss, inputs, shared)
        held = _dataset([validation], loss, inputs, shared, fitting)

        def trial(settings: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            stopping = lightgbm.early_stopping(_PATIENCE, verbose=False)
            grown = lightgbm.train(
                shared | settings, fitting, _MOST_ROUNDS, [held], callbacks=[stopping]
            )
            return grown, settings

        tried = _settings(self.architecture["trials"], len(train.y), np.random.default_rng(seed))
        best, settings = min(
            map(trial, tried), key=lambda t: min(t[0].best_score["valid_0"].values())
        )
        self._keep(best, context)
        held_out_outputs = torch.from_numpy(self(validation.x))
        if self.architecture["refit"] and validation is not train:
            both = _dataset([train, validation], loss, inputs, shared)
            rounds = int(best.best_iteration * _REFIT_ROUNDS) + 1
            self._keep(lightgbm.train(shared | settings, both, rounds), context)
        return held_out_outputs

    @cached_property
    def booster(self) -> Any:
        """The `lightgbm.Booster`, whose raw score is this model's output."""
        return require("lightgbm", extra="lightgbm").Booster(model_str=self.architecture["booster"])

    def as_term(self, features: Features, width: int) -> Term:
        """The trees, for the audit and the export."""
        return booster_part(self.booster, features)

    def count_parameters(self) -> int:
        """The number of leaves."""
        return sum(tree["num_leaves"] for tree in self.booster.dump_model()["tree_info"])

    def __call__(self, rows: Any) -> np.ndarray:
        inputs = np.asarray(rows, dtype=np.float32)
        threads = _threads(len(inputs) * _WORK_TO_SCORE_A_ROW)
        return self.booster.predict(inputs, raw_score=True, num_threads=threads)[:, None]

    def _keep(self, booster: Any, context: FitContext) -> None:
        if self.architecture["repaired"]:
            booster = repaired_booster(booster, self._directions(), context.train.x, context.seed)
        self.architecture["booster"] = booster.model_to_string()
        with suppress(AttributeError):
            del self.booster  # It is read again from the text.

    def _directions(self) -> Sequence[int]:
        given = self.architecture
        return given["constraints"].directions(given["domain"], model="BoostedTrees")

    def _parameters(self, loss: Objective, rows: int, seed: int) -> dict[str, Any]:
        if loss.name not in _OBJECTIVES:
            raise InputError(
                f"LightGBM cannot keep constraints under the {loss.name} loss. Use another model."
            )
        given = self.architecture
        learning_rate = given["learning_rate"]
        if learning_rate == "auto":
            learning_rate = _USUAL_LEARNING_RATE * (2 if rows >= _MANY_ROWS else 1)
        parameters = {
            "objective": _OBJECTIVES[loss.name],
            "monotone_constraints": None if given["repaired"] else self._directions(),
            # "advanced" fits a little more freely, but is known to break the constraints.
            "monotone_constraints_method": "intermediate",
            "learning_rate": learning_rate,
            "min_data_per_group": 20,
            "feature_pre_filter": False,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": _threads(rows * len(given["domain"]) * _WORK_TO_GROW_A_CELL),
            "seed": seed % 2**31,
            "verbosity": -1,
        }
        if isinstance(loss, Tweedie) and loss.name == "tweedie":
            parameters["tweedie_variance_power"] = loss.power
        return parameters


def _threads(work: float) -> int:
    """LightGBM's threads spin while they wait, as torch's do, so they follow the same rule."""
    if must_use_one_thread():
        return 1
    with threads_for(work) as threads:
        return threads


def _dataset(
    parts: list[EncodedRows],
    loss: Objective,
    inputs: Sequence[Input],
    parameters: dict[str, Any],
    reference: Any = None,
) -> Any:
    x, y, weight = (torch.cat(each).numpy() for each in zip(*parts, strict=True))
    for position, each in enumerate(inputs):
        # Trees split on the levels themselves, and cannot shrink a flag that few rows set.
        if each.kind == "effect" or (each.kind == "flag" and each.on_value < 0.5):
            x[:, position] = 0  # LightGBM ignores a constant column.
    return require("lightgbm", extra="lightgbm").Dataset(
        x,
        y,
        reference=reference,
        weight=weight,
        init_score=np.full(len(y), loss.centre if loss.link_name == "logit" else 0.0),
        categorical_feature=[j for j, each in enumerate(inputs) if each.kind == "code"],
        params=parameters,
    )


def _settings(trials: int, rows: int, random: np.random.Generator) -> list[dict[str, Any]]:
    def log_uniform(low: float, high: float) -> float:
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    largest_leaf = int(np.clip(rows / 8, 3, 200))
    fixed = [
        dict(zip(_TUNED, (leaves, min(least, largest_leaf), *rest), strict=True))
        for leaves, least, *rest in _FIRST_SETTINGS
    ]
    drawn = [
        {
            "num_leaves": round(log_uniform(3, np.clip(rows / 20, 8, 96))),
            "min_data_in_leaf": round(log_uniform(3, largest_leaf)),
            "feature_fraction": random.uniform(0.2, 1),
            "bagging_fraction": random.choice([0.6, 0.8, 1.0, 1.0]),
            "bagging_freq": 1,
            "lambda_l2": log_uniform(0.01, 30),
            "cat_smooth": log_uniform(5, 200),
        }
        for _ in range(trials - len(fixed))
    ]
    return (fixed + drawn)[:trials]
