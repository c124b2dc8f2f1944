"""What an experiment is given, and what it hands back.

An experiment is a function `run(job: Job) -> Outcome`, named by the config key `experiment.run`.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from matplotlib.figure import Figure
from omegaconf import DictConfig, OmegaConf

from monoreg.checks.verdict import Audit
from monoreg.errors import InputError
from monoreg.training import Trainer


@runtime_checkable
class RunData(Protocol):
    """What a `data` config builds: a `Table`, `Splits`, or the images of an image experiment."""

    def fingerprint(self) -> str:
        """A digest of the rows. It is part of a run's identity."""
        ...


@dataclass(frozen=True)
class Job:
    """One run's config, its data, and where its figures and checkpoints go.

    Attributes:
        data: What `config.data` built. Each experiment checks that it is of a kind it takes.
        folder: A scratch folder for checkpoints. It outlives a kill, and goes when the run ends.
        log: Sends named figures to the logger.
    """

    config: DictConfig
    data: Any
    folder: Path
    log: Callable[[dict[str, float]], None]


@dataclass(frozen=True)
class Outcome:
    """A finished run.

    Attributes:
        validation: The one figure that a sweeper may see.
        metrics: JSON values. They are logged, stored and reported.
        model: Stored as `model.safetensors`.
        figures: Pictures for the report, by caption.
        details: JSON values that the report needs, and that are not logged.
        verdict: The model's audit, if there was one.
    """

    validation: float
    metrics: dict[str, Any]
    model: Any
    figures: dict[str, Figure] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    verdict: Audit | None = None


def plain(node: DictConfig) -> dict[str, Any]:
    """A config node as plain lists and dicts, with its interpolations resolved."""
    resolved: Any = OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
    return resolved


def build(node: DictConfig, *args: Any, without: tuple[str, ...] = (), **kwargs: Any) -> Any:
    """Instantiate a config node with plain lists and dicts, leaving out the keys `without`."""
    kept = {key: value for key, value in plain(node).items() if key not in without}
    if "_target_" not in kept:
        raise InputError(f"The config {kept} needs a _target_: the class or function to call.")
    try:
        built = instantiate(kept, *args, _convert_="all", **kwargs)
        if isinstance(built, partial):
            inspect.signature(built.func).bind_partial(**built.keywords)
    except (InstantiationException, TypeError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, InputError):
            raise cause from None
        raise InputError(f"Cannot build {kept.get('_target_')} from its config: {cause}") from error
    return built


def build_trainer(config: DictConfig) -> Trainer:
    """The run's trainer. An optimiser's node is partial, since its parameters come later."""
    optimizer = config.trainer.get("optimizer")
    if not isinstance(optimizer, DictConfig):
        return build(config.trainer)
    if "_target_" not in optimizer:
        raise InputError(
            "trainer.optimizer has settings but no class. Name it too, as in "
            "trainer.optimizer._target_=torch.optim.SGD."
        )
    trainer = build(config.trainer, without=("optimizer",))
    return replace(trainer, optimizer=build(optimizer, _partial_=True))
