"""Paying for start-up before a run is timed.

The first optimiser of a process imports much of torch, and the first lattice loads its compiled
kernels. That takes longer than a small run, and would be charged to whichever method came first.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress

import torch
from omegaconf import DictConfig
from torch import nn

from monoreg.experiments.running.job import build_trainer
from monoreg.training import Supervised, Trainer
from monoreg.training.batches import TensorRows
from monoreg.training.seeding import seeded

_WARM: set[str] = set()


def warm_up(config: DictConfig, rehearse: Callable[[], None] | None = None) -> None:
    """Train a toy for one step and call `rehearse`, once in a process for each kind of model."""
    device = str(build_trainer(config).resolve_device())
    parts = [config.get(part) or {} for part in ("model", "backbone", "penalty")]
    kind = repr([device, *(part.get("_target_") for part in parts)])
    if kind in _WARM:
        return
    _WARM.add(kind)
    with seeded(0):
        x = torch.zeros(2, 1)
        toy = Supervised(nn.Linear(1, 1), nn.functional.mse_loss, (x, x))
    Trainer(max_steps=1, device=device, progress=False).fit(toy, TensorRows(x, x))
    if rehearse is not None:
        # A few rows may lack a class or a level. The run itself shows any real fault.
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):
            rehearse()
