"""Trains the members of the default model together, each without its own fold."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from monoreg.models.fitting.learner import EncodedRows, FitContext
from monoreg.models.fitting.rare_events import effective_sample_fraction, has_rare_events
from monoreg.models.steered.folds import Folds
from monoreg.models.steered.fused import MemberOutputs
from monoreg.models.steered.muon import Muon
from monoreg.models.steered.network import SMALLEST_MAGNITUDE, MemberNetworks
from monoreg.models.steered.scales import Scales
from monoreg.models.steered.settings import (
    DEFAULT_TRAINER,
    SETTINGS,
    pace_of,
    resolve_auto_settings,
)
from monoreg.training import Task

_HELD_OUT_CHUNK_ROWS = 256  # Here each member has features of its own, so fewer rows fit.
_MASK_STRIDE = 7919  # A prime, so that a dropout mask is seldom repeated.


def train_members(
    networks: MemberNetworks, context: FitContext, sample: Tensor, dropout: float, shrinkage: float
) -> tuple[int, Folds]:
    """Fit `networks`, which are on the CPU. Returns the step that was kept, and the folds."""
    has_log_link = context.objective.link_name == "log"
    most_gain = SETTINGS.most_ramp_gain_if_log if has_log_link else SETTINGS.most_ramp_gain
    with torch.device("cpu"):  # whatever the default is: the trainer moves the task to its device
        folds = Folds.of(context, networks.members)
        data = (
            context.shuffle_buffer()
            if context.more_rows
            else TensorDataset(*folds.rows, folds.fold)
        )
        fraction = effective_sample_fraction(context)
        trainer = resolve_auto_settings(
            context.trainer or DEFAULT_TRAINER, len(data), fraction, has_rare_events(context)
        )
        scales = Scales(networks.features, sample, most_gain)
        batch_size, steps = min(int(trainer.batch_size), len(data)), trainer.max_steps or 1
        dropout *= min(1, SETTINGS.most_rows_for_full_dropout / (len(data) * fraction))
        task = OutOfFold(
            networks, scales, context, folds.held_out, batch_size, steps, dropout, shrinkage
        )
    kept = trainer.fit(
        task, data, seed=context.seed, log=context.log, checkpoint=context.checkpoint
    )
    networks.absorb(scales())
    return int(kept["step"]), folds


class _Rows(nn.Module):
    """`EncodedRows` that follow their owner to its device, and stay out of its state dict."""

    x: Tensor
    y: Tensor
    weight: Tensor

    def __init__(self, rows: EncodedRows) -> None:
        super().__init__()
        for name, part in rows._asdict().items():
            self.register_buffer(name, part, persistent=False)


class OutOfFold(Task):
    """A member's weights learn from the rows outside its fold, and the scales from those inside.

    The scales are shared and few. One falls only while the features or the layer that it
    multiplies fit the training rows at the cost of the held-out ones.

    Args:
        held_out: Each member's fold, as in `Folds`.
        steps: The planned number.
        dropout, shrinkage: As for `SteeredEnsemble`.
    """

    uniform_draws: Tensor
    dropout_masks: Tensor

    def __init__(
        self,
        networks: MemberNetworks,
        scales: Scales,
        context: FitContext,
        held_out: EncodedRows | None,
        batch_size: int,
        steps: int,
        dropout: float,
        shrinkage: float,
    ) -> None:
        super().__init__()
        self.networks, self.scales, self.context = networks, scales, context
        self.outputs = MemberOutputs(networks)
        self.batch_size, self.steps = batch_size, steps
        # As buffers the folds move with the task, so that a step copies none of them to a GPU.
        self.held_out = None if held_out is None else _Rows(held_out)
        self.dropout, self.shrinkage, self.step = dropout, shrinkage, 0
        # Drawing a dropout mask takes as long as a step, so masks are cut from one long one.
        generator = torch.Generator().manual_seed(context.seed)
        length = 2 * networks.members * networks.width * batch_size + 1
        draws = torch.rand(length, generator=generator)
        self.register_buffer("uniform_draws", draws, persistent=False)
        self.register_buffer("dropout_masks", torch.ones_like(draws))
        folds = self._judging_folds()
        _, y, weight = context.validation if folds is None else folds.buffers()
        losses = context.objective(y.new_zeros(*y.shape, context.objective.width), y)
        self.loss_of_constant = float((losses * weight).sum() / weight.sum())

    def forward(
        self, x: Tensor, y: Tensor, weight: Tensor, fold: Tensor | None = None
    ) -> dict[str, Tensor]:
        self.step += 1
        members = self.networks.members
        with torch.no_grad():
            factors = self.scales()
        outputs = self.outputs(x, factors, self._dropout_mask(len(x)))
        if fold is not None:  # Streamed rows have none.
            weight = weight * (fold != torch.arange(members, device=fold.device)[:, None])
        losses = self.context.objective(outputs.mT, y) * weight
        loss = losses.sum() / (members * self.batch_size)
        has_started = self.step > SETTINGS.warm_up_steps // 2
        if self.held_out is not None and has_started and self.step % SETTINGS.scales_every == 0:
            loss = loss + self._gradient_for_scales(self.held_out)
        return {"loss": loss}

    def validate(self) -> dict[str, float]:
        """Also sets the dropout: a target with little noise needs little."""
        loss = self._validation_loss()
        unexplained = loss / self.loss_of_constant if 0 <= loss < self.loss_of_constant else 1.0
        keep = 1 - self.dropout * unexplained
        self.dropout_masks = (self.uniform_draws < keep) / keep
        return {"loss": loss}

    def optimizer(self, lr: float, weight_decay: float) -> torch.optim.Optimizer:
        networks, scales = self.networks, self.scales
        layers = networks.first, networks.residual, networks.steering
        of_scales = {"weight_decay": 0.0, "betas": SETTINGS.scales_betas}
        pace = pace_of(self.steps)
        groups: list[dict[str, Any]] = [
            {"params": [scales.of_features], "lr": pace * SETTINGS.feature_scales_lr, **of_scales},
            {"params": [scales.of_layers], "lr": pace * SETTINGS.layer_scales_lr, **of_scales},
            {"params": [layer.weight for layer in layers], "orthogonal": True},
            {"params": [layer.bias for layer in layers], "weight_decay": 0.0},
            {"params": [networks.free_linear, networks.constrained_linear, networks.head.weight]},
        ]
        optimizer = Muon(groups, lr, weight_decay * self.shrinkage)
        optimizer.register_step_pre_hook(lambda *_: self._warm_up(optimizer))
        optimizer.register_step_post_hook(lambda *_: self._project(optimizer))
        return optimizer

    def get_extra_state(self) -> int:
        return self.step

    def set_extra_state(self, state: int) -> None:
        self.step = state

    def _dropout_mask(self, rows: int) -> Tensor:
        members, width = self.networks.members, self.networks.width
        start = self.step * _MASK_STRIDE % (len(self.dropout_masks) // 2)
        return self.dropout_masks[start : start + members * width * rows].view(members, width, rows)

    def _gradient_for_scales(self, held_out: _Rows) -> Tensor:
        """A term that is 0, and whose gradient for the scales is that of the held-out loss."""
        size = max(SETTINGS.fewest_scales_rows, int(SETTINGS.scales_batch_share * self.batch_size))
        fold_rows, first = held_out.y.shape[1], self.step // SETTINGS.scales_every * size
        last, device = first + min(size, fold_rows), held_out.y.device
        positions = torch.arange(first, last, device=device) % fold_rows
        loss = self._held_out_loss(held_out, positions) / (self.networks.members * size)
        scales = list(self.scales.parameters())
        pairs = zip(scales, torch.autograd.grad(loss, scales), strict=True)
        terms = [((scale - scale.detach()) * gradient).sum() for scale, gradient in pairs]
        return torch.stack(terms).sum()

    def _held_out_loss(self, held_out: _Rows, positions: Tensor) -> Tensor:
        """The total loss of the members, each on the rows at `positions` of its own fold."""
        x, y, weight = (each.index_select(1, positions) for each in held_out.buffers())
        outputs = self.outputs(x, self.scales())
        return (self.context.objective(outputs.mT, y) * weight).sum()

    def _judging_folds(self) -> _Rows | None:
        """Validation rows that the user chose judge the checkpoints in the folds' place."""
        return None if self.context.validation_given else self.held_out

    def _validation_loss(self) -> float:
        if (folds := self._judging_folds()) is not None:
            rows = torch.arange(folds.y.shape[1], device=folds.y.device)
            chunks = rows.split(_HELD_OUT_CHUNK_ROWS)
            losses = sum(self._held_out_loss(folds, positions) for positions in chunks)
            return float(losses) / float(folds.weight.sum())
        x, y, weight = self.context.validation
        outputs = self.outputs.of_all_rows(x, self.scales()).mean(0).cpu()
        return float(self.context.objective(outputs, y) @ weight) / float(weight.sum())

    def _warm_up(self, optimizer: torch.optim.Optimizer) -> None:
        for group in optimizer.param_groups:
            group["lr"] *= min(1, self.step / SETTINGS.warm_up_steps)

    @torch.no_grad()
    def _project(self, optimizer: torch.optim.Optimizer) -> None:
        """Holds at 0 the weights whose sign is dropped, and keeps the scales in their range."""
        for weight in (self.networks.head.weight, self.networks.constrained_linear):
            weight.clamp_(min=SMALLEST_MAGNITUDE)
        if self.scales.of_features.grad is not None:
            self.scales.project(SETTINGS.scales_drift * optimizer.param_groups[0]["lr"])
