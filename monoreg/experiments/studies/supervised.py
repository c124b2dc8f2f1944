"""The study behind `train` and `compare`: fit one method, score it, and measure and audit it.

It is the same for a table and for the user's own task. Each has a `Fitter`, which knows how to fit
a model to that kind of data.
"""

import time
from collections.abc import Callable
from typing import Any, Protocol

from omegaconf import DictConfig

from monoreg.arguments import check_choice, check_number
from monoreg.checks.rates import Rate
from monoreg.checks.verdict import Audit
from monoreg.data.table import Table
from monoreg.errors import InputError
from monoreg.experiments.running.job import Job, Outcome, RunData, build
from monoreg.experiments.studies.tabular import TableFitter
from monoreg.experiments.studies.tasks.data import TaskData
from monoreg.experiments.studies.tasks.fitting import TaskFitter
from monoreg.experiments.studies.warm_up import warm_up
from monoreg.repairing.result import Repair

SUPERVISED_DATA = (Table, TaskData)
_SCORED_SPLITS = ("validation", "test")
# The papers report accuracy on these. Elsewhere it hides the differences if one class is rare.
_PAPERS_DATA = tuple(
    f"monoreg.data.datasets.benchmarks.{name}" for name in ("standard", "adult", "blog_monteiro")
)


class TrainedModel(Protocol):
    """One method's model, and the measurements of it."""

    @property
    def model(self) -> object:
        """What the run stores."""

    @property
    def n_parameters(self) -> int: ...

    @property
    def best_step(self) -> int | None: ...

    def repair(self, repair: Callable[..., Repair]) -> Repair:
        """Become the model that `monoreg.repair` makes of this one."""

    def scores(self, split: str) -> dict[str, float]: ...

    def rates(self) -> dict[str, Rate]:
        """The violation rates on "random" points, and on the "train" and "test" rows."""

    def audit(self, budget: float) -> Audit: ...

    def curves(self) -> dict[str, Any]:
        """The "curves" for the report, their "subject", and the features that are "not_drawn"."""


class Fitter(Protocol):
    """Fits the model of a run's config to the run's data."""

    def check(self) -> None:
        """Refuse, without training, a method that cannot take this data."""

    def rehearse(self) -> None:
        """Go through the code of a fit quickly, so that all that it needs is loaded."""

    def fit(self, job: Job) -> TrainedModel: ...

    def constant_scores(self, split: str) -> dict[str, float]:
        """The scores of the best prediction that ignores the input, the usual headline first."""


def run(job: Job) -> Outcome:
    """Train on the training rows, pick the checkpoint on validation, and score the test rows."""
    config, fitter = job.config, _fitter(job.config, job.data)
    constant = {split: fitter.constant_scores(split) for split in _SCORED_SPLITS}
    metric = _headline(config, constant["validation"])
    warm_up(config, fitter.rehearse)

    start = time.perf_counter()
    trained = fitter.fit(job)
    repaired = None
    if config.get("repair"):
        repaired = trained.repair(build(config.repair, seed=config.repair.get("seed", config.seed)))
    seconds = time.perf_counter() - start

    scores = {split: trained.scores(split) for split in _SCORED_SPLITS}
    verdict = trained.audit(config.experiment.audit_seconds)
    figures = {
        "metric": metric,
        **{split: scores[split][metric] for split in _SCORED_SPLITS},
        **{f"rho_{where}": rate.value for where, rate in trained.rates().items()},
        "status": verdict.status,
        "parameters": trained.n_parameters,
        "seconds": seconds,
        "audit_seconds": verdict.seconds,
        "best_step": trained.best_step,
    }
    worst = [
        {"text": each.sentence(verdict.subject), "drop": each.drop}
        for each in verdict.counterexamples[:1]
    ]
    details = {"scores": scores, "constant": constant, "verdict": str(verdict), "worst": worst}
    details |= trained.curves()
    if isinstance(job.data, TaskData):
        details["own_metrics"] = list(job.data.splits.metrics or ())
    if repaired is not None:
        details["repair"] = {"method": repaired.method, "change": repaired.change}
    return Outcome(scores["validation"][metric], figures, trained.model, {}, details, verdict)


def check(config: DictConfig, data: RunData) -> None:
    """Raise now, before anything trains, what would stop this run."""
    check_number("experiment.audit_seconds", config.experiment.audit_seconds)
    _fitter(config, data).check()


def headline(config: DictConfig, data: RunData) -> str:
    """The name of the score that a report shows first, and that a sweeper sees."""
    return _headline(config, _fitter(config, data).constant_scores("validation"))


def _fitter(config: DictConfig, data: RunData) -> Fitter:
    if isinstance(data, Table):
        return TableFitter(config, data)
    if isinstance(data, TaskData):
        return TaskFitter(config, data)
    raise InputError("This data is not a table. Choose the experiment that goes with it.")


def _headline(config: DictConfig, scores: dict[str, float]) -> str:
    if config.get("metric") is not None:
        return check_choice("metric", config.metric, scores)
    if "log_loss" in scores and config.data._target_ not in _PAPERS_DATA:
        return "log_loss"
    return next(iter(scores))
