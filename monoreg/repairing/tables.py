"""Repairs a table model part by part, and leaves the steps around its parts as they are."""

import copy
import warnings
from typing import Any

import numpy as np
import torch

from monoreg.checks.tables.engine import audit_table
from monoreg.checks.tables.scorer import Scorer
from monoreg.checks.tables.subject import Subject, open_table
from monoreg.errors import InputError
from monoreg.frontends.boosters.threads import safe_threads
from monoreg.frontends.registry import Model, model_name
from monoreg.ir.model import TableModel
from monoreg.ir.parts import ModulePart, TreePart
from monoreg.repairing.modules import repair_module
from monoreg.repairing.result import Repair, RepairMethod, measure_change, split_rows
from monoreg.repairing.trees.leaves import with_new_leaves
from monoreg.repairing.trees.libraries import copy_of_booster
from monoreg.repairing.trees.requirements import requirements_of
from monoreg.spec.claims import AnyConstraints
from monoreg.spec.domain import Domain

_WHAT_IS_TAKEN = (
    "repair takes an nn.Module, one of monoreg's estimators, or trees of LightGBM, XGBoost or "
    "scikit-learn, alone or at the end of a pipeline."
)
_ROWS_FOR_DEVIATION = 10_000  # These give the output's standard deviation to about 1%.

# What takes the place of some objects in a copy of the model, by the `id` of each original.
Replacements = dict[int, Model]


def repair_table(
    model: Model,
    constraints: AnyConstraints | None,
    domain: Domain | None,
    data: Any,
    *,
    budget: float,
    seed: int,
) -> Repair:
    """`repair` for an estimator, a pipeline or a booster. The arguments are described there."""
    with safe_threads(model), warnings.catch_warnings(action="ignore"):
        subject = open_table(model, constraints, domain, [data]).checked(seed)
    description = _description(subject, model)
    verdict = audit_table(model, constraints, domain, data, budget=budget, seed=seed)
    if verdict.status == "proved":
        return Repair(_copied(model, description, {}), verdict, "none")

    used, held_out = split_rows(len(subject.domain.rows), seed)
    rows = subject.domain.rows[used]
    with warnings.catch_warnings(action="ignore"):
        replacements, method = _repaired_networks(subject, description, rows, budget, seed)
        if not replacements:
            replacements, method = _repaired_trees(subject, description, rows, seed), "leaves"
    if not replacements:
        raise InputError(
            f"The model cannot be repaired, as no trees or network of monoreg's are at fault. "
            f"{_WHAT_IS_TAKEN} The audit says: {verdict}"
        )
    repaired = _copied(model, description, replacements)
    verdict = audit_table(repaired, constraints, domain, data, budget=budget, seed=seed)
    if verdict.status != "proved":
        raise InputError(f"The repair did not reach a proof. The audit of it says: {verdict}")
    with safe_threads(model), safe_threads(repaired):
        return Repair(repaired, verdict, method, *_change(subject, repaired, held_out, seed))


def _description(subject: Subject, model: Model) -> TableModel:
    if subject.description is None:
        reason = subject.obstacle.text if subject.obstacle else "it is not understood"
        raise InputError(f"The model cannot be repaired: {reason}. {_WHAT_IS_TAKEN}")
    if not subject.is_own and subject.scorer.model is not model:
        owner = model_name(subject.scorer.model)
        raise InputError(f"Give repair {owner} itself, and not its {subject.scorer.method}.")
    return subject.description


def _repaired_trees(
    subject: Subject, description: TableModel, rows: np.ndarray, seed: int
) -> Replacements:
    replacements = {}
    for part, requirements in requirements_of(subject, description).items():
        matrix = subject.piecewise(part.features).matrix
        replacements[id(part.source)] = with_new_leaves(part, requirements, matrix, rows, seed)
    return replacements


def _repaired_networks(
    subject: Subject, description: TableModel, rows: np.ndarray, budget: float, seed: int
) -> tuple[Replacements, RepairMethod]:
    """The networks inside one of our estimators, for the constraints that it was fitted with."""
    replacements: Replacements = {}
    method: RepairMethod = "weights"
    for part in description.parts():
        encoding = part.features.encoding
        if not isinstance(part, ModulePart) or encoding is None:
            continue
        constraints: AnyConstraints = encoding.constraints
        if part.width > 1:
            constraints = dict.fromkeys(range(part.width), encoding.constraints)
        inputs = torch.tensor(subject.piecewise(part.features).matrix(rows), device="cpu")
        result = repair_module(
            part.module, constraints, encoding.domain, inputs, budget=budget, seed=seed
        )
        if result.method != "none":
            replacements[id(part.module)] = result.model
        if result.method == "constrained":
            method = "constrained"
    return replacements, method


def _copied(model: Model, description: TableModel, replacements: Replacements) -> Model:
    """A deep copy of the model, with the replacements in the place of their originals."""
    copies = dict(replacements)
    for part in description.parts():
        source = part.source if isinstance(part, TreePart) else None
        if type(source).__module__.startswith("lightgbm.") and id(source) not in copies:
            booster = getattr(source, "booster_", source)
            copies[id(booster)] = copy_of_booster(booster)
    return copy.deepcopy(model, copies)


def _change(
    subject: Subject, repaired: Model, held_out: np.ndarray, seed: int
) -> tuple[float, float]:
    rows = subject.domain.write(subject.domain.rows[held_out])
    scorer = Scorer.of(repaired)
    if subject.is_own:
        scorer = open_table(repaired, None, None, []).scorer
    sample = subject.domain.sample(_ROWS_FOR_DEVIATION, np.random.default_rng(seed))
    deviation = subject.scores(sample).std(0, dtype=float)
    return measure_change(subject.scorer(rows).astype(float), scorer(rows), deviation)
