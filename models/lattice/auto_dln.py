"""A deep lattice network that sizes itself to the data."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from monoreg.arguments import check_integer, check_number
from monoreg.layers import Calibrator, Lattice, LinearEmbedding
from monoreg.layers.lattice import lattice_sizes
from monoreg.models.assembled import Assembled
from monoreg.models.fitting.learner import EncodedRows, FitContext, FitResult, Learner
from monoreg.models.fitting.networks import train_network
from monoreg.models.fitting.objectives import Logistic, Objective, Squared
from monoreg.models.fitting.paths import FirstLayer
from monoreg.models.fitting.rare_events import has_rare_events
from monoreg.models.lattice import auto_layout
from monoreg.models.neural.scaling import Rescale, rows_in_box
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain
from monoreg.training import Trainer
from monoreg.training.seeding import seeded

_LAYOUT_ROWS = 100_000  # More would not move a keypoint.
_REACH = 3.0  # the inner calibrators span [-_REACH, _REACH]
_INNER_KEYPOINTS = 8
# Adam moves all weights at the same pace, so a ramp that few rows climb is made taller instead.
_JUMP_GAIN = 4.0
_TAIL_GAIN = 4.0
_USUAL_SETTINGS = {"epochs": 20, "batch_size": 256, "lr": 0.015}
# A small batch holds few events, and one validation loss is too noisy to stop on.
_SETTINGS_IF_RARE = {"epochs": 10, "batch_size": 1024, "lr": 0.03}
_ROUND_IF_RARE = 250  # steps
# The prior's terms, chosen on the validation rows of the benchmark tables.
_BEND_COST, _ADDITIVE_COST, _COLUMN_COST = 50.0, 10.0, 3.0

_Ramp = tuple[int, float, float]  # a column and two ends


class AutoLatticeNetwork(Assembled, Learner):
    """Calibrators, linear, calibrators, lattices, sum; beside them, an additive path.

    Maps (batch, features) to (batch, 1), and obeys `constraints` everywhere, in any training loop.

    The first layer gives each column several outputs. Fixed *ramps* between its quantiles let
    every lattice input bend the column in its own way. A learned *curve* bends it for all of them.
    A *fine* curve with many keypoints goes only to the columns in which a first additive fit to
    `targets` leaves spikes or jumps, and the clearest jumps get a steep ramp each. How many there
    are of each follows from `data`.

    Args:
        data, targets: Training rows and their targets, which are 0/1 or standardised.
        lattices, lattice_inputs, interpolation: The ensemble; see `Lattice`.
        keypoints: Of each learned curve, at most.
        shrinkage: The weight of `regularization()`, a prior that counts for less as rows are
            added. It favours few columns and smooth curves.
        layout: The sizes that were read from `data`. Only saved models need it.
        context: What an estimator passes, for the rows' weights and the loss.

    >>> domain = Domain([0, 0], [1, 1])
    >>> AutoLatticeNetwork(Constraints(increasing=[0]), domain)(domain.uniform(5)).shape
    torch.Size([5, 1])
    """

    takes_penalty = True
    streams = True
    trainer = Trainer(
        epochs="auto",
        batch_size="auto",
        lr="auto",
        schedule="cosine",
        average=0.97,
        min_steps=300,
        max_steps=3000,
        patience=5,
    )
    curved: Tensor
    ramped: Tensor
    rough: Tensor
    start: Tensor
    prior: Tensor
    additive_gain: Tensor
    lattice_gain: Tensor

    def __init__(
        self,
        constraints: Constraints,
        domain: Domain,
        *,
        data: Tensor | None = None,
        targets: Tensor | None = None,
        lattices: int = 48,
        lattice_inputs: int = 3,
        interpolation: str = "multilinear",
        keypoints: int = 8,
        shrinkage: float = 1.0,
        layout: Mapping[str, Any] | None = None,
        context: FitContext | None = None,
    ) -> None:
        super().__init__(
            constraints=constraints,
            domain=domain,
            lattices=check_integer("lattices", lattices),
            lattice_inputs=check_integer("lattice_inputs", lattice_inputs),
            interpolation=interpolation,
            keypoints=check_integer("keypoints", keypoints, 2),
            shrinkage=check_number("shrinkage", shrinkage, zero=True),
        )
        lattice_sizes(2, lattice_inputs, lattices)
        signs = torch.tensor(constraints.directions(domain, model=type(self).__name__))
        rows = domain.uniform(1000) if data is None else domain.rows(rows_in_box(data, domain))
        sample = torch.randperm(len(rows))[:_LAYOUT_ROWS]
        x = rows[sample]
        layout = dict(layout or {})
        self._add_curves(x, signs, layout)
        objective: Objective = Squared() if context is None else context.objective
        fitting = None
        if context is not None:
            fitting = EncodedRows(*(each[sample].to(x) for each in context.train))
        elif targets is not None:
            y = targets.reshape(-1)[sample].to(x)
            fitting = EncodedRows(x, y, torch.ones_like(y))
            if ((y == 0) | (y == 1)).all():
                objective = Logistic(float(y.mean().logit(1e-6)))
        noise = self._add_ramps_and_fine_curves(x, fitting, objective, signs, layout)
        count = len(rows) if context is None else context.training_rows
        self.register_buffer("prior", torch.tensor(shrinkage * noise / count))
        self._add_lattices(signs)
        self.architecture["layout"] = layout

    @classmethod
    def learn(cls, context: FitContext, **options: Any) -> FitResult:
        """Lay the network out from the context's rows, weights and loss, and then train it."""
        options |= {"data": context.sample(), "context": context}
        with seeded(context.seed):
            network = cls(context.constraints, context.domain, **options)
        trainer = _resolve_auto_settings(context.trainer or cls.trainer, context)
        return train_network(network, replace(context, trainer=trainer))

    def forward(self, x: Tensor) -> Tensor:
        parts = self._features(x)
        features = torch.cat(parts, 1)
        joint = self.lattices(self.inner(self.embedding(features)))
        total = joint.sum(1, keepdim=True) * self.lattice_gain
        total = total + self.additive(features) * self.additive_gain
        return total if self.fine is None else total + parts[-1].sum(1, keepdim=True)

    def first_layer(self) -> FirstLayer:
        """The network taken apart after its linear layers, which makes `explain` quick."""
        sources = torch.cat([self.curved, self.ramped, self.rough])
        is_fine = torch.arange(len(sources)) >= len(sources) - len(self.rough)
        additive = self.additive.coefficients() * self.additive_gain + is_fine.to(self.prior)
        weight = torch.cat([additive, self.embedding.coefficients()]).T

        def rest(units: Tensor) -> Tensor:
            joint = self.lattices(self.inner(units[:, 1:] + self.embedding.bias))
            total = joint.sum(1, keepdim=True) * self.lattice_gain
            return total + units[:, :1] + self.additive.bias * self.additive_gain

        return FirstLayer(lambda x: torch.cat(self._features(x), 1), sources, weight, rest)

    def regularization(self) -> Tensor:
        """The prior's cost for each training row."""
        bends = (self.curves.weight[:, :-1] - self.start).diff()
        cost = (
            _BEND_COST * bends.square().sum()
            + _ADDITIVE_COST * self.additive.weight.square().mean()
            + _COLUMN_COST * torch.linalg.vector_norm(self.embedding.weight, dim=0).sum()
        )
        if self.fine is not None:
            keypoints = self.fine.keypoints
            steps = self.fine.weight.diff() * (keypoints.diff(append=keypoints[:, -1:]) > 0)
            cost = cost + steps.square().sum() + steps.abs().sum()
        return self.prior * cost

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """Smaller steps for the weights of which many add up to one output."""
        scales = {
            "embedding.weight": min(1, (50 / self.embedding.in_features) ** 0.5),
            "fine.weight": min(1, (8 / max(1, len(self.rough))) ** 0.5),
            "inner.weight": 0.3,
        }
        groups: dict[float, list[Tensor]] = {}
        for name, weight in self.named_parameters():
            groups.setdefault(scales.get(name, 1), []).append(weight)
        return [{"params": weights, "lr": lr * scale} for scale, weights in groups.items()]

    def _features(self, x: Tensor) -> list[Tensor]:
        parts = self._smooth_features(x)
        if self.fine is not None:
            parts.append(self.fine(x.index_select(1, self.rough)))
        return parts

    def _smooth_features(self, x: Tensor) -> list[Tensor]:
        return [
            self.curves(x.index_select(1, self.curved)),
            self.ramps(x.index_select(1, self.ramped)),
        ]

    def _choose(self, name: str, columns: list[int], layout: dict[str, Any]) -> Tensor:
        """Keep the columns that feed one part of the first layer; a saved layout decides."""
        chosen = torch.tensor(layout.setdefault(name, columns), dtype=torch.int64)
        self.register_buffer(name, chosen, persistent=False)
        return chosen

    @torch.no_grad()
    def _add_curves(self, x: Tensor, signs: Tensor, layout: dict[str, Any]) -> None:
        varied = [j for j, column in enumerate(x.T) if len(column.unique()) > 2]
        chosen = self._choose("curved", varied or [0], layout)
        self.curves = _calibrator(x[:, chosen], signs[chosen], self.architecture["keypoints"])
        for unit, j in enumerate(chosen):
            values = auto_layout.standard_curve(x[:, j], self.curves.keypoints[unit])
            self.curves.weight[unit, :-1] = -values if signs[j] < 0 else values
        self.register_buffer("start", self.curves.weight[:, :-1].clone())

    def _add_ramps(
        self, x: Tensor, ramps: list[_Ramp], jumps: list[_Ramp], saved: list[int] | None = None
    ) -> None:
        if saved is not None or not ramps + jumps:  # loading fills in the ends
            ramps = [(j, 0.0, 0.0) for j in saved or [0]]
        columns, low, high = zip(*ramps, *jumps, strict=True)
        self.register_buffer("ramped", torch.tensor(columns), persistent=False)
        self.ramps = Rescale(Domain(low, high), None)
        self.ramps.centre = x[:, self.ramped].clamp(self.ramps.low, self.ramps.high).mean(0)
        gain = 2 / torch.bincount(self.ramped)[self.ramped].sqrt()
        gain[len(ramps) :] = _JUMP_GAIN
        self.ramps.scale *= gain

    def _amplify_tails(self, x: Tensor, count: int) -> None:
        """Raise the gain of those among the first `count` ramps that few rows climb."""
        columns, low, high = (e[:count] for e in (self.ramped, self.ramps.low, self.ramps.high))
        spread = (x[:, columns].clamp(low, high).std(0, correction=0) / (high - low)).nan_to_num(1)
        factor = (0.5 / spread).clamp(1, _TAIL_GAIN)
        self.ramps.scale[:count] *= torch.where(torch.isin(columns, self.curved), factor, 1.0)

    @torch.no_grad()
    def _add_ramps_and_fine_curves(
        self,
        x: Tensor,
        rows: EncodedRows | None,
        objective: Objective,
        signs: Tensor,
        layout: dict[str, Any],
    ) -> float:
        """Returns the loss's dispersion, against which the prior is weighed."""
        edges = auto_layout.ramp_edges(x)
        ramps = [(j, *ends) for j, each in enumerate(edges) for ends in pairwise(each.tolist())]
        self._add_ramps(x, ramps, [], layout.get("ramped"))
        rough, noise = [], 1.0
        if rows is not None:
            features = torch.cat(self._smooth_features(rows.x), 1)
            sources = torch.cat([self.curved, self.ramped])
            fit = auto_layout.additive_residuals(features, sources, rows, objective)
            noise, curved = fit.dispersion, layout["curved"]
            rough = [j for j in curved if auto_layout.is_rough(rows.x[:, j], fit.gradient)]
            jumps = [
                (j, *ends)
                for j in curved
                for ends in auto_layout.jumps(rows.x[:, j], edges[j], signs[j], fit, j in rough)
            ]
            if jumps and "ramped" not in layout:
                self._add_ramps(x, ramps, jumps)
            if objective.link_name == "log":  # which has large effects in thin tails
                self._amplify_tails(x, len(ramps))
        layout["ramped"] = self.ramped.tolist()
        chosen = self._choose("rough", rough, layout)
        most = layout.setdefault("fine_keypoints", auto_layout.fine_keypoints(len(x)))
        self.fine = _calibrator(x[:, chosen], signs[chosen], most) if len(chosen) else None
        return noise

    @torch.no_grad()
    def _add_lattices(self, signs: Tensor) -> None:
        count, axes = self.architecture["lattices"], self.architecture["lattice_inputs"]
        width = count * axes
        sources = torch.cat([self.curved, self.ramped, self.rough])
        # A curve has already turned a decreasing column round; a ramp has not.
        ways = torch.cat([signs[self.curved].abs(), signs[self.ramped], signs[self.rough].abs()])
        self.additive = LinearEmbedding(len(ways), 1, ways.tolist())
        self.additive.weight.zero_()

        held = (width if signs.all() else math.ceil(width / 2)) if ways.any() else 0
        self.embedding = LinearEmbedding(len(ways), width, ways.tolist(), constrained_outputs=held)
        self.embedding.reset_parameters(std=0.5)
        # Each unit starts out reading one column, and little of the others.
        own = sources == sources[torch.randint(len(sources), (width, 1))]
        self.embedding.weight.mul_(torch.where(own, 1.0, 0.3 / len(signs) ** 0.5))
        self.embedding.bias.normal_(0, 0.5)

        inner = [1] * held + [0] * (width - held)
        keypoints = torch.linspace(-_REACH, _REACH, _INNER_KEYPOINTS)
        self.inner = Calibrator([keypoints] * width, inner, missing=False)
        self.inner.weight[:, :-1] = keypoints.sigmoid()
        self.lattices = Lattice(
            width,
            inner,
            lattices=count,
            lattice_inputs=axes,
            interpolation=self.architecture["interpolation"],
            bounds=None,
        )
        self.register_buffer("additive_gain", torch.tensor(len(ways) ** -0.5))
        self.register_buffer("lattice_gain", torch.tensor(2 * count**-0.5))
        corners = (torch.arange(2**axes)[:, None] >> torch.arange(axes)) & 1
        self.lattices.weight.normal_(0, 0.1).add_(0.3 * (corners.float().mean(1) - 0.5))


def _resolve_auto_settings(trainer: Trainer, context: FitContext) -> Trainer:
    trainer = trainer.resolve_auto(patience=AutoLatticeNetwork.trainer.patience)
    if not has_rare_events(context):
        return trainer.resolve_auto(**_USUAL_SETTINGS)
    if trainer.validate_every is None and trainer.is_auto("batch_size"):
        trainer = replace(trainer, validate_every=_ROUND_IF_RARE)
    return trainer.resolve_auto(**_SETTINGS_IF_RARE)


def _calibrator(x: Tensor, signs: Tensor, keypoints: int) -> Calibrator:
    layer = Calibrator.from_data(x, signs.tolist(), keypoints=keypoints, bounds=None, missing=False)
    nn.init.zeros_(layer.weight)
    return layer
