"""What can be said of a whole captured forward pass."""

import torch
from torch import Tensor

from monoreg.graph.bounds.intervals import Interval
from monoreg.graph.nodes import Clamp, Constrained, Node, Trend
from monoreg.spec.claims import Claims


class Graph:
    """The nodes that lead to the scores: the input first, each after its sources, scores last."""

    def __init__(self, recorded: list[Node], scores: Node) -> None:
        needed = {scores}
        for node in reversed(recorded):
            if node in needed:
                needed.update(node.sources)
        self.nodes = [node for node in recorded if node in needed]
        self.input, self.scores = self.nodes[0], scores

    @property
    def constrained_layer(self) -> Node | None:
        """The first constrained layer, if any. Bounds cannot be pushed through one."""
        return next((node for node in self.nodes if isinstance(node, Constrained)), None)

    def replay(self, points: Tensor) -> Tensor:
        """The scores at `points`, as the graph has them."""
        values = {self.input: Interval(points, points)}
        for node in self.nodes[1:]:
            inputs = [values[source] for source in node.sources]
            if isinstance(node, Constrained):
                output = node.layer(inputs[0].low)
                values[node] = Interval(output, output)
            else:
                values[node] = node.bound(inputs, 0)
        return values[self.scores].low

    def gradients(self, boxes: Interval, slack: float) -> Interval:
        """Bounds on d scores / d input over each box: (boxes, outputs, features).

        Bounds on the values go forward, and give each activation a range of slopes. Bounds on
        the gradient then come back through those. A box in which anything overflows gives NaN.
        """
        values = {self.input: boxes}
        for node in self.nodes[1:]:
            values[node] = node.bound([values[source] for source in node.sources], slack)
        seed = torch.eye(self.scores.width).to(boxes.low).expand(len(boxes.low), -1, -1)
        gradients = {self.scores: Interval(seed, seed)}
        for node in reversed(self.nodes[1:]):
            inputs = [values[source] for source in node.sources]
            pulled = node.pull(gradients.pop(node), inputs, slack)
            for source, part in zip(node.sources, pulled, strict=True):
                gradients[source] = (
                    gradients[source].plus(part, slack) if source in gradients else part
                )
        total = torch.cat([side.detach() for value in values.values() for side in value], 1).sum(1)
        broken = ~total.isfinite()[:, None, None]
        return Interval(*(side.masked_fill(broken, torch.nan) for side in gradients[self.input]))

    def trends(self, columns: Tensor, device: torch.device) -> dict[Node, Trend]:
        """Which way every unit may move as each of the input's `columns` rises, for any input."""
        rises = (columns[:, None] == torch.arange(self.input.width)).to(device)
        trends = {self.input: Trend(rises, torch.zeros_like(rises))}
        for node in self.nodes[1:]:
            trends[node] = node.trend([trends[source] for source in node.sources])
        return trends

    def clips_to(self, box: Interval) -> bool:
        """Whether the first thing that happens to any input is a clamp into `box`."""
        return all(
            isinstance(node, Clamp)
            and (node.floor >= box.low).all()
            and (node.ceiling <= box.high).all()
            for node in self.nodes
            if self.input in node.sources
        )


def whole_box(claims: Claims, like: Tensor) -> Interval:
    """The domain as (1, features) in float64, with its corners as `like`'s dtype rounds them."""
    low, high = (side.to(like.device)[None] for side in (claims.domain.low, claims.domain.high))
    return Interval(low.minimum(low.to(like).double()), high.maximum(high.to(like).double()))


def lowest_slopes(gradients: Interval, claims: Claims) -> Tensor:
    """A lower bound on `direction * d output / d feature`: (boxes, claims)."""
    low, high = (side[:, claims.score, claims.column] for side in gradients)
    return torch.where(claims.direction.to(low.device) > 0, low, -high)
