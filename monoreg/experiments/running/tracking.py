"""Loggers. Each is a context manager that yields a function to send named figures to."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from monoreg.errors import InputError, suggest

Send = Callable[[dict[str, Any]], None]
_MODES = ("offline", "online", "disabled")


@contextmanager
def wandb_run(
    name: str, folder: Path, config: dict[str, Any], *, mode: Any, **options: Any
) -> Iterator[Send]:
    """One wandb run under `folder`. A DataFrame among the figures is sent as a table."""
    if mode not in _MODES:
        raise InputError(f"Unknown logger.mode {mode!r}. {suggest(mode, _MODES)}")
    if mode != "online":
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    settings = wandb.Settings(silent=mode != "online", console="off", x_disable_stats=True)
    try:
        run = wandb.init(
            name=name,
            dir=folder,
            config=config,
            mode=mode,
            reinit="create_new",
            settings=settings,
            **options,
        )
    except wandb.Error as error:
        raise InputError(
            f"wandb did not start: {error} Log in, or use logger.mode=offline."
        ) from None

    def convert(value: Any) -> Any:
        if not isinstance(value, pd.DataFrame):
            return value
        return wandb.Table(dataframe=value.astype(object).where(value.notna(), None))

    with run:
        yield lambda figures: run.log({key: convert(value) for key, value in figures.items()})


@contextmanager
def no_run(name: str, folder: Path, config: dict[str, Any]) -> Iterator[Send]:
    """Log nothing."""
    yield discard


def discard(figures: dict[str, Any]) -> None:
    """Send figures nowhere."""
