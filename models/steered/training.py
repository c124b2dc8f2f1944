"""Trains the members of a `SteeredEnsemble` together, each without its own fold."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils.data import TensorDataset

from monoreg.models.fitting.learner import FitContext, Rows
from monoreg.models.steered.folds import Folds
from monoreg.models.steered.muon import Muon
from monoreg.models.steered.scales import Scales
from monoreg.training import Task, Trainer

if TYPE_CHECKING:
    from monoreg.models.steered.ensemble import SteeredEnsemble

DEFAULT_TRAINER = Trainer(
    epochs=400,
    batch_size=128,
    lr=0.02,
    weight_decay=0.2,
    schedule="cosine",
    average=0.95,
    patience=6,
)
_STEPS_PER_ROOT_ROW = 16.0
_FEWEST_STEPS, _ROUNDS, _WARM_UP = 500, 20, 20
_CHUNK_ROWS = 1024
RARE = 0.1  # A target counts rare events if a row's `information` is less than this.
_USUAL_DISPERSION, _FEWEST_ROWS, _DECAY_IF_RARE = 3.0, 1000, 0.4
_MOST_GAIN = {False: 3.0, True: 6.0}  # Under a log link, thin tails hold much of the total.
# The scales take a step after every few of the weights. Left alone, they drift back up to 1.
_SCALES_EVERY, _SCALES_LR, _LAYER_SCALES_LR, _DRIFT = 3, 0.08, 0.024, 0.06
_LARGER_BATCHES = (5000, 12_000, 100_000)  # The batch doubles at each of these numbers of rows.
_MASK_STRIDE = 7919  # A prime, so that a mask is seldom repeated.
_MUON = ("first", "second", "steer")


def train(network: SteeredEnsemble, context: FitContext, sample: Tensor) -> None:
    """Fit the weights, and note `best_step` and `validation_outputs` on the network."""
    folds = Folds.of(context, len(network.first))
    trainer = _sized(context.trainer or DEFAULT_TRAINER, len(folds.fold), information(context))
    data = TensorDataset(*folds.rows, folds.fold)
    scales = Scales(network.features, sample, _MOST_GAIN[context.objective.link_name == "log"])
    task = OutOfFold(network, scales, context, folds.held, min(trainer.batch_size, len(data)))
    kept = trainer.fit(
        task, data, seed=context.seed, log=context.log, checkpoint=context.checkpoint
    )
    network.absorb(scales())
    vars(network)["best_step"] = int(kept["step"])
    if len(fold := folds.fold[len(context.train.y) :]):
        outputs = torch.empty(len(fold), context.objective.width)
        with torch.no_grad():
            for rows in torch.arange(len(fold)).split(_CHUNK_ROWS):
                each = network.each_member(network.features(context.validation.x[rows].T))
                outputs[rows] = each[fold[rows], :, torch.arange(len(rows))]
        vars(network)["validation_outputs"] = outputs


def information(context: FitContext) -> float:
    """What a row is worth next to an ordinary one: less if the target counts rare events."""
    if context.objective.link_name != "log":
        return 1.0
    _, y, weight = context.train
    dispersion = float((weight * (y - 1)).square().mean())
    return min(1.0, max(1 / max(1.0, dispersion - _USUAL_DISPERSION), _FEWEST_ROWS / len(y)))


def _sized(trainer: Trainer, rows: int, worth: float) -> Trainer:
    """Fills in, from the number of rows, the settings that were left at their defaults."""
    batch = trainer.batch_size
    if batch == DEFAULT_TRAINER.batch_size:
        batch *= 2 ** sum(rows >= least for least in _LARGER_BATCHES)
        batch *= 2 if worth < RARE and rows >= _LARGER_BATCHES[0] else 1
    lr, decay = trainer.lr, trainer.weight_decay
    if lr == DEFAULT_TRAINER.lr and worth < RARE:
        decay *= _DECAY_IF_RARE
    elif lr == DEFAULT_TRAINER.lr and batch > DEFAULT_TRAINER.batch_size:
        lr, decay = 2 * lr, decay / 2  # A larger batch bears a larger step.
    planned = max(_STEPS_PER_ROOT_ROW * math.sqrt(worth * rows * 128 / batch), _FEWEST_STEPS)
    most = max(trainer.epochs * math.ceil(rows / batch), trainer.min_steps)
    steps = min(trainer.max_steps or max(round(planned), trainer.min_steps), most)
    every = trainer.validate_every or math.ceil(steps / _ROUNDS)
    return replace(
        trainer, batch_size=batch, lr=lr, weight_decay=decay, max_steps=steps, validate_every=every
    )


class OutOfFold(Task):
    """A member's weights learn from the rows outside its fold, and the scales from those inside.

    The scales are shared and few. One falls only while the features or the layer that it
    multiplies fit the training rows at the cost of the held-out ones.
    """

    draws: Tensor
    noise: Tensor

    def __init__(
        self,
        network: SteeredEnsemble,
        scales: Scales,
        context: FitContext,
        held: Rows | None,
        batch_size: int,
    ) -> None:
        super().__init__()
        self.network, self.context, self.held, self.batch_size = network, context, held, batch_size
        self.scales, self.step = scales, 0
        # Drawing a dropout mask takes as long as a step, so masks are cut from one long one.
        members, width, _ = network.first.shape
        generator = torch.Generator().manual_seed(context.seed)
        draws = torch.rand(2 * members * width * batch_size + 1, generator=generator)
        self.register_buffer("draws", draws, persistent=False)
        self.register_buffer("noise", torch.ones_like(draws))
        _, y, weight = context.validation if held is None or context.validation_given else held
        losses = context.objective(y.new_zeros(*y.shape, context.objective.width), y)
        self.constant_loss = float((losses * weight).sum() / weight.sum())

    def forward(self, x: Tensor, y: Tensor, weight: Tensor, fold: Tensor) -> dict[str, Tensor]:
        network, self.step = self.network, self.step + 1
        members, width, _ = network.first.shape
        start = self.step * _MASK_STRIDE % (len(self.noise) // 2)
        dropout = self.noise[start : start + members * width * len(x)].view(members, width, -1)
        with torch.no_grad():
            factors = self.scales()
        outputs = network.each_member(network.features(x.T), factors, dropout)
        weight = weight * (fold != torch.arange(members, device=fold.device)[:, None])
        loss = (self.context.objective(outputs.mT, y) * weight).sum() / (members * self.batch_size)
        if self.held is not None and self.step > _WARM_UP // 2 and self.step % _SCALES_EVERY == 0:
            size, stop = max(32, self.batch_size // 4), self.held.y.shape[1]
            first = self.step // _SCALES_EVERY * size
            held = self._held_loss(torch.arange(first, first + min(size, stop)) % stop)
            # A term that is 0, and whose gradient is that of the held-out loss.
            scales = list(self.scales.parameters())
            gradients = torch.autograd.grad(held / (members * size), scales)
            for scale, gradient in zip(scales, gradients, strict=True):
                loss = loss + ((scale - scale.detach()) * gradient).sum()
        return {"loss": loss}

    def validate(self) -> dict[str, float]:
        """Also sets the dropout: a target with little noise needs little."""
        loss = self._validation_loss()
        unexplained = loss / self.constant_loss if 0 <= loss < self.constant_loss else 1.0
        keep = 1 - self.network.architecture["dropout"] * unexplained
        self.noise = (self.draws < keep) / keep
        return {"loss": loss}

    def _validation_loss(self) -> float:
        if self.held is not None and not self.context.validation_given:
            chunks = torch.arange(self.held.y.shape[1]).split(_CHUNK_ROWS // 4)
            return float(sum(map(self._held_loss, chunks)) / self.held.weight.sum())
        total, rows = 0.0, self.context.validation
        for chunk in zip(*(each.split(_CHUNK_ROWS) for each in rows), strict=True):
            x, y, weight = (each.to(self.noise.device) for each in chunk)
            outputs = self.network.each_member(self.network.features(x.T), self.scales())
            total += float(self.context.objective(outputs.mean(0).T, y) @ weight)
        return total / float(rows.weight.sum())

    def optimizer(self, lr: float, weight_decay: float) -> torch.optim.Optimizer:
        network = self.network
        decay = weight_decay * network.architecture["shrinkage"]
        named = dict(network.named_parameters())
        of_scales = {"weight_decay": 0.0, "betas": (0.8, 0.98)}
        groups: list[dict[str, Any]] = [
            {"params": [self.scales.of_features], "lr": _SCALES_LR, **of_scales},
            {"params": [self.scales.of_layers], "lr": _LAYER_SCALES_LR, **of_scales},
            {"params": [named.pop(name) for name in _MUON], "orthogonal": True},
            {"params": [named.pop(n) for n in list(named) if "bias" in n], "weight_decay": 0.0},
            {"params": list(named.values())},
        ]
        optimizer = Muon(groups, lr, weight_decay=decay)
        optimizer.register_step_pre_hook(lambda *_: self._warm_up(optimizer))
        optimizer.register_step_post_hook(lambda *_: self._project(optimizer))
        return optimizer

    def get_extra_state(self) -> int:
        return self.step

    def set_extra_state(self, state: int) -> None:
        self.step = state

    def _held_loss(self, columns: Tensor) -> Tensor:
        """The total loss of the members, each on these rows of its own fold."""
        assert self.held is not None
        x, y, weight = (each[:, columns].to(self.noise.device) for each in self.held)
        features = self.network.features(x.flatten(0, 1).T).unflatten(1, y.shape).transpose(0, 1)
        outputs = self.network.each_member(features, self.scales())
        return (self.context.objective(outputs.mT, y) * weight).sum()

    def _warm_up(self, optimizer: torch.optim.Optimizer) -> None:
        for group in optimizer.param_groups:
            group["lr"] *= min(1, self.step / _WARM_UP)

    @torch.no_grad()
    def _project(self, optimizer: torch.optim.Optimizer) -> None:
        """Holds at 0 the weights whose sign is dropped, and keeps the scales in their range."""
        network = self.network
        for weight in (network.head.weight, network.constrained_linear):
            weight.clamp_(min=1e-8)  # At exactly 0, `abs` would pass no gradient.
        if self.scales.of_features.grad is not None:
            self.scales.project(_DRIFT * optimizer.param_groups[0]["lr"])
