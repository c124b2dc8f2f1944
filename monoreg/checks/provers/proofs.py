"""Two ways to prove a captured model monotone, in exact arithmetic on its stored weights."""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

from monoreg.checks.wording import listed
from monoreg.graph.bounds.intervals import SLACK, Interval
from monoreg.graph.flow import Graph, lowest_slopes, whole_box
from monoreg.graph.nodes import Linear, Node, Trend
from monoreg.spec.claims import Claims

_NAMED = 3


class StructureProof:
    """Follows the signs of the weights from each feature to the output. It holds for any input.

    Attributes:
        open: for each claim, whether it is still unproved.
        everywhere: whether all claims are proved outside the box too.
    """

    def __init__(self, graph: Graph, claims: Claims, device: torch.device) -> None:
        self.claims = claims
        # Claims on constant columns come last. They matter only outside the box.
        ordered = [*claims.listed, *(c for c in claims.declared if c not in claims.listed)]
        columns = torch.tensor([claims.domain.index(claim.feature) for claim in ordered])
        self.trends = graph.trends(columns, device)
        rises, falls = self.trends[graph.scores]
        wrong = [
            bool((falls if claim.direction > 0 else rises)[k, claims.outputs.index(claim.output)])
            for k, claim in enumerate(ordered)
        ]
        self.open = torch.tensor(wrong[: len(claims)])
        self.everywhere = not any(wrong)

    def obstacle(self) -> str:
        """Names the layers that can turn the first unproved claim's direction."""
        claim = int(self.open.nonzero()[0])
        layers = list(dict.fromkeys(n.where for n in self.trends if self._turns(n, claim)))
        feature = self.claims.domain.label(int(self.claims.column[claim]))
        culprits = listed(layers, most=_NAMED) or "the model"
        return (
            f"monotonicity is not guaranteed by the structure: {culprits} can turn the direction "
            f"of feature {feature}"
        )

    def _turns(self, node: Node, claim: int) -> bool:
        """Whether a source moves with the feature, and the node can then move the other way."""
        if not node.sources:
            return False
        inputs = [Trend(*(side[claim, None] for side in self.trends[s])) for s in node.sources]
        moving = [Trend(each.lost().rises, torch.zeros_like(each.falls)) for each in inputs]
        trend = node.trend(moving)
        return bool(trend.falls.any() and trend.rises.any())


class BoundProof:
    """Bounds the slopes over the box in float64, and halves the box where a bound falls short.

    Attributes:
        boxes: how many have been bounded.
        share: how much of the volume is proved.
    """

    def __init__(self, graph: Graph, claims: Claims, open: Tensor, like: Tensor) -> None:
        self.graph, self.claims, self.box = graph, claims, whole_box(claims, like)
        self.boxes, self.share = 0, 0.0
        weights = sum(node.weight.numel() for node in graph.nodes if isinstance(node, Linear))
        units = sum(node.width for node in graph.nodes)
        self.cost = (weights + 20 * units + 2000) * graph.scores.width
        self._batch = max(1, min(2048, (1 << 24) // self.cost))
        self._waiting = deque([(*self.box, open[None].to(like.device), self.box.low.new_ones(1))])

    @property
    def done(self) -> bool:
        """Whether every claim is proved on the whole box."""
        return not self._waiting

    def advance(self, inspect: Callable[[int, Tensor, Tensor], None]) -> None:
        """Bounds the largest waiting boxes. `inspect(claim, low, high)` sees those left open."""
        low, high, open, volume = self._waiting[0]
        gradients = self.graph.gradients(Interval(low, high), SLACK)
        open = open & ~(lowest_slopes(gradients, self.claims) >= 0)
        left = open.any(1)
        self.boxes += len(low)
        self.share += float(volume[~left].sum())
        if left.any():
            influence = gradients.size()[left].sum(1).nan_to_num(1, 1)
            self._halve(low[left], high[left], open[left], volume[left], influence)
        # Only now, so that an interruption never leaves an unproved box off the list.
        self._waiting.popleft()
        for claim in open.any(0).nonzero().flatten().tolist():
            inspect(claim, low[open[:, claim]], high[open[:, claim]])

    def _halve(
        self, low: Tensor, high: Tensor, open: Tensor, volume: Tensor, influence: Tensor
    ) -> None:
        """Cuts each box across the feature over which the output can move most."""
        column = (influence * (high - low)).argmax(1, keepdim=True)
        middle = ((low + high) / 2).gather(1, column)
        halves = [
            torch.cat([low, low.scatter(1, column, middle)]),
            torch.cat([high.scatter(1, column, middle), high]),
            open.repeat(2, 1),
            volume.repeat(2) / 2,
        ]
        if len(self._waiting) > 1:
            halves = [torch.cat(pair) for pair in zip(self._waiting.pop(), halves, strict=True)]
        self._waiting.extend(zip(*(part.split(self._batch) for part in halves), strict=True))
