"""The default model for tables: small networks that each steer a monotone head, averaged."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from monoreg.arguments import check_integer, check_number
from monoreg.constrained.head import Head, affine
from monoreg.constrained.terms import guarantee_of
from monoreg.models.assembled import Assembled
from monoreg.models.fitting.learner import FitContext, Learner
from monoreg.models.steered.features import Features, layout_for
from monoreg.models.steered.scales import Factors
from monoreg.models.steered.training import DEFAULT_TRAINER, RARE, information, train
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain
from monoreg.spec.guarantee import Guarantee
from monoreg.training import Trainer
from monoreg.training.seeding import seeded

_SAMPLE_ROWS = 30_000
_CHUNK_ROWS = 1024  # All members' units for this many rows stay in the processor's cache.
# Members and their width. With many rows, fewer and wider ones make better use of the time.
_SMALL, _LARGE, _MANY_ROWS = (8, 48), (3, 96), 40_000


class SteeredEnsemble(Assembled, Learner):
    """The mean of `members` networks, each a free MLP that steers a head as in `Constrained`.

    Maps (batch, features) to (batch, outputs), and obeys `constraints` for all weights and inputs.
    Numbers enter as ramps between quantiles, and levels as indicators. As an estimator's `model`,
    each member holds out its own fold of the rows. The folds decide when training stops, and scale
    down the columns and layers that only fit noise.

    Args:
        data: Training rows, which place the ramps.
        members, width, head: The number of networks, and the units in a free and a monotone layer.
            By default 8 members of width 48, or 3 of width 96 from 40,000 training rows on.
        dropout: Of the first free layer, for a target that is all noise. It falls with the loss.
        shrinkage: A factor on the weight decay.
        layout: The sizes that were read from `data`. Only saved models need it.

    >>> from functools import partial
    >>> from monoreg.models import MonotoneRegressor
    >>> x = torch.rand(200, 2).numpy()
    >>> model = MonotoneRegressor(increasing=[0], model=partial(SteeredEnsemble, members=2))
    >>> model.fit(x, x[:, 0] * x[:, 1]).audit().status
    'proved'
    """

    multi_output = True
    level_codes = True
    stateless_forward = True  # so estimators may call it in inference mode
    trainer: ClassVar[Trainer] = DEFAULT_TRAINER

    def __init__(
        self,
        constraints: Constraints,
        domain: Domain,
        *,
        data: Tensor | None = None,
        outputs: int = 1,
        members: int | None = None,
        width: int | None = None,
        head: int = 24,
        dropout: float = 0.4,
        shrinkage: float = 1.0,
        layout: Mapping[str, Any] | None = None,
    ) -> None:
        directions = constraints.directions(domain, model="SteeredEnsemble")
        sample = None if data is None else domain.rows(data, "the data").detach().cpu()
        if layout is None:
            sample = domain.uniform(1000) if sample is None else sample
            layout = layout_for(sample, len(sample), directions, {}, ())
        usual = _LARGE if layout["rows"] >= _MANY_ROWS else _SMALL
        members, width = (
            usual[0] if members is None else members,
            usual[1] if width is None else width,
        )
        super().__init__(
            constraints=constraints,
            domain=domain,
            outputs=check_integer("outputs", outputs),
            members=check_integer("members", members),
            width=check_integer("width", width),
            head=check_integer("head", head, 2),
            dropout=check_number("dropout", dropout, zero=True, below=1),
            shrinkage=check_number("shrinkage", shrinkage, zero=True),
            layout=layout,
        )
        self.features = Features(directions, layout)
        if sample is not None:
            self.features.place(sample)
        groups, free = self.features.groups(), self.features.free_width
        is_detail = groups % 2 == 1

        def uniform(rows: int, columns: int, limit: Tensor | float) -> nn.Parameter:
            return nn.Parameter((2 * torch.rand(members, rows, columns) - 1) * limit)

        self.head = Head(self.features.constrained, head, outputs, members)
        columns = max(1, len((groups[:free] // 2).unique()))
        start = torch.where(is_detail[:free], 0.15, 1.5) / math.sqrt(columns)
        self.first, self.first_bias = uniform(width, free, start), uniform(width, 1, 0.3)
        self.second, self.second_bias = uniform(width, width, width**-0.5), uniform(width, 1, 0.01)
        steering = self.head.steering_width
        self.steer = uniform(steering, width, 0.5 * width**-0.5)
        self.steer_bias = uniform(steering, 1, 0.5 * (torch.arange(steering) < 3 * head)[:, None])
        self.free_linear = uniform(outputs, free, 0.0)
        self.constrained_linear = nn.Parameter(
            torch.full((members, outputs, self.features.constrained.width), 1e-8)
        )

    @classmethod
    def learn(cls, context: FitContext, **options: Any) -> Self:
        sample, inputs, worth = context.sample(), context.inputs, information(context)
        if len(sample) > _SAMPLE_ROWS:
            generator = torch.Generator().manual_seed(context.seed)
            sample = sample[torch.randperm(len(sample), generator=generator)[:_SAMPLE_ROWS]]
        layout = layout_for(
            sample,
            round(len(context.train.y) * worth),
            context.constraints.directions(context.domain),
            unseen={j: int(each.high) for j, each in enumerate(inputs) if each.kind == "code"},
            effects=[j for j, each in enumerate(inputs) if each.kind == "effect"],
            rare=worth < RARE,
        )
        options |= {"data": sample, "outputs": context.objective.width, "layout": layout}
        with seeded(context.seed):
            network = cls(context.constraints, context.domain, **options)
        train(network, context, sample)
        return network

    def forward(self, x: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() and len(x) > _CHUNK_ROWS:
            return torch.cat([self.forward(chunk) for chunk in x.split(_CHUNK_ROWS)])
        return self.each_member(self.features(x.T).to(self.first.dtype)).mean(0).T

    def each_member(
        self, features: Tensor, factors: Factors | None = None, dropout: Tensor | None = None
    ) -> Tensor:
        """(members, outputs, rows) from (features, rows), or from (members, features, rows).

        Training gives `factors`, and `dropout` to multiply the first layer's units.
        """
        second: Tensor = self.second
        steer: Tensor = self.steer
        inputs = features
        linear = torch.cat([self.free_linear, self.constrained_linear.abs()], 2)
        if factors is not None:
            second, steer = second * factors.second, steer * factors.steer
            inputs, linear = features * factors.in_layers[:, None], linear * factors.in_linear
        free, constrained = inputs.split([self.features.free_width, self.head.basis.width], -2)
        units = affine(self.first_bias, self.first, free).relu_()
        if dropout is not None:
            units = units * dropout
        units = torch.baddbmm(self.second_bias, second, units).relu_() + units
        outputs = self.head(constrained, torch.baddbmm(self.steer_bias, steer, units))
        return affine(outputs if factors is None else outputs * factors.head, linear, features)

    @torch.no_grad()
    def absorb(self, factors: Factors) -> None:
        """Multiply the weights, so that the model no longer needs `factors`."""
        free, head = self.features.free_width, self.head
        for weight, factor in (
            (self.first, factors.in_layers[:free]),
            (head.weight[..., : head.basis.width], factors.in_layers[free:]),
            (self.free_linear, factors.in_linear[:free]),
            (self.constrained_linear, factors.in_linear[free:]),
            (self.second, factors.second),
            (self.steer, factors.steer),
            (head.weight[..., -head.outputs :], factors.head),
            (self.steer[:, -head.outputs :], factors.head),
            (self.steer_bias[:, -head.outputs :], factors.head),
        ):
            weight.mul_(factor)

    def guarantee(self) -> Guarantee:
        """What the audit may rely on. No weight can break it, but a foreign state dict could."""
        terms = self.head.basis.terms
        constrained = {term.column for term in terms}
        free = torch.cat([self.features.free.columns, self.features.texts]).tolist()
        sound = (
            self.head.basis is self.features.constrained
            and self.head.keeps_shapes()
            and constrained.isdisjoint(free)
            and all(weight.isfinite().all() for weight in self.parameters())
        )
        each = [terms if sound else ()] * self.head.outputs
        return guarantee_of(each, self.architecture["domain"])
