"""An ensemble of small lattices whose inputs are grouped by how strongly they interact."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import TensorDataset

from monoreg.arguments import check_integer
from monoreg.errors import InputError
from monoreg.layers import Lattice
from monoreg.layers.keypoints import row_weights
from monoreg.layers.lattice import lattice_sizes
from monoreg.models.fitting.learner import FitContext, FitResult, Learner
from monoreg.models.fitting.networks import train_network
from monoreg.models.lattice.builders import StackShapes
from monoreg.models.lattice.stack import LatticeStack, json_values, typical_rows
from monoreg.models.neural.scaling import rows_in_box
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain
from monoreg.training import Supervised, Trainer
from monoreg.training.seeding import seeded

MOST_PAIRED = 40  # Only this many of the most important features are tried in pairs.
FIRST_FIT = Trainer(lr=0.03, min_steps=300, max_steps=300, validate_every=300, progress=False)
REPEAT_DISCOUNT = 0.5


class Crystals(LatticeStack, Learner):
    """Calibrators, then a weighted average of lattices (Canini et al., NIPS 2016).

    A first fit puts a two-input lattice on each pair of features, and takes its twist as the
    pair's interaction. Features then get places by importance, beside those they interact with.

    Args:
        data, targets, weights: the training rows, their targets and their sample weights.
        context: the estimators pass theirs, and the first fit takes its rows, loss and device.
            Without one, it minimises the squared error on the CPU.
        lattices: raised, if need be, until every feature has a place.
        groups: the features of each lattice, by position. With these, no first fit is made.
        smoothness, torsion: as in `DeepLatticeNetwork`.

    >>> constraints, domain = Constraints([0, 1], complements=[(0, 1)]), Domain([0] * 3, [1] * 3)
    >>> Crystals(constraints, domain, groups=[[0, 1], [1, 2]])(torch.rand(5, 3)).shape
    torch.Size([5, 1])
    """

    takes_penalty = True
    streams = True

    def __init__(
        self,
        constraints: Constraints,
        domain: Domain,
        *,
        data: Any = None,
        targets: Any = None,
        weights: Any = None,
        context: FitContext | None = None,
        lattices: int = 32,
        lattice_inputs: int = 4,
        keypoints: int = 20,
        interpolation: str = "multilinear",
        groups: Sequence[Sequence[int]] | None = None,
        smoothness: float = 0.0,
        torsion: float = 0.0,
    ) -> None:
        if groups is None:
            axes = min(check_integer("lattice_inputs", lattice_inputs), len(domain))
            count = max(check_integer("lattices", lattices), math.ceil(len(domain) / axes))
            lattice_sizes(2, axes, count)
            kinds = ["calibrator", "lattice", "linear"]
            shapes = StackShapes.of(constraints, domain, kinds, type(self).__name__)
            directions = Constraints.from_directions(shapes.directions)
            examples = _examples(domain, *(context.train if context else (data, targets, weights)))
            first_fit = _FirstFit(directions, domain, *examples, context)
            with seeded(0):
                groups = crystallize(*first_fit.interactions(), count, axes)
            for pair in shapes.complements:
                if not any(set(pair) <= set(group) for group in groups):
                    groups.append([*pair, *[i for i in groups[0] if i not in pair][: axes - 2]])
        options = {
            "interpolation": interpolation,
            "groups": json_values(groups),
            "torsion": torsion,
        }
        layers: list[dict[str, Any]] = [
            {"layer": "calibrator", "keypoints": keypoints, "hessian": smoothness},
            {"layer": "lattice", "bounded": False, **options},
            {"layer": "linear"},
        ]
        super().__init__(constraints, domain, layers, data=data, weights=weights)
        options |= {"keypoints": keypoints, "smoothness": smoothness}
        self.architecture = {"constraints": constraints, "domain": domain, **options}

    @classmethod
    def learn(cls, context: FitContext, **options: Any) -> FitResult:
        """Lay the network out from the context's rows, weights and loss, and then train it."""
        options |= {"data": context.sample(), "context": context}
        with seeded(context.seed):
            network = cls(context.constraints, context.domain, **options)
        return train_network(network, context)


def _examples(
    domain: Domain, data: Any, targets: Any, weights: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """The rows that have a weight above 0, their targets in float64, and their weights."""
    if data is None or targets is None:
        raise InputError("Crystals groups features by a first fit: give data= and targets=.")
    rows = rows_in_box(data, domain)
    y = torch.tensor(json_values(targets), dtype=torch.float64).flatten()
    if len(y) != len(rows) or not y.isfinite().all():
        raise InputError(f"targets must be {len(rows)} finite numbers, one for each row of data.")
    mass = row_weights(weights, len(rows))
    mass = torch.ones(len(rows)) if mass is None else mass
    return rows[mass > 0], y[mass > 0], mass[mass > 0] / mass[mass > 0].mean()


@dataclass(frozen=True)
class _FirstFit:
    constraints: Constraints
    domain: Domain
    rows: Tensor
    targets: Tensor
    weights: Tensor
    context: FitContext | None

    def interactions(self) -> tuple[Tensor, Tensor]:
        """Each feature's importance, and each pair's interaction, as variances of fitted terms."""
        features = len(self.domain)
        variance, slopes = self._fit([[i] for i in range(features)])
        importance = variance * slopes.diff()[:, 0].square()
        interaction = torch.zeros(features, features)
        leading = importance.argsort(descending=True, stable=True)[:MOST_PAIRED].tolist()
        if pairs := list(itertools.combinations(leading, 2)):
            variance, corners = self._fit(pairs)
            first, second = torch.tensor(pairs).unbind(1)
            twist = corners.diff(dim=1).diff(dim=2).flatten()
            interaction[first, second] = variance[first] * variance[second] * twist.square()
        return importance, interaction + interaction.T

    def _fit(self, groups: Sequence[Any]) -> tuple[Tensor, Tensor]:
        """Fit a sum of lattices. Returns each calibrated feature's variance, and the vertices."""
        layers: list[dict[str, Any]] = [
            {"layer": "calibrator", "keypoints": 8, "lr_scale": 0.3},
            {"layer": "lattice", "groups": groups, "bounded": False},
            {"layer": "linear"},
        ]
        rows, y, weights = self.rows, self.targets, self.weights
        model = LatticeStack(self.constraints, self.domain, layers, data=rows, weights=weights)
        calibrator, lattice, average = model.layers.children()
        assert isinstance(lattice, Lattice)
        with torch.no_grad():
            lattice.weight.zero_()
            average.get_parameter("weight").fill_(len(groups) ** -0.5).requires_grad_(False)
            average.get_parameter("bias").zero_()
        if self.context is None:
            y = y - (weights * y).mean()
            y = y / (float((weights * y.square()).mean().sqrt()) or 1)
        loss = self.context.objective.mean if self.context else _squared_error
        device = (self.context.trainer or Trainer()).device if self.context else "cpu"
        examples = TensorDataset(rows, y.to(rows), weights)
        task = Supervised(model, loss, examples[torch.randperm(len(rows))[:4096]])
        replace(FIRST_FIT, device=device).fit(task, examples)
        with torch.no_grad():
            calibrated = calibrator(typical_rows(rows, weights))
        return calibrated.var(0, correction=0), lattice.vertex_values()


def _squared_error(output: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return (weights * (output[:, 0] - targets).square()).mean()


def crystallize(importance: Tensor, interaction: Tensor, count: int, axes: int) -> list[list[int]]:
    """`count` groups of `axes` features that hold every feature, and cover the strong pairs."""
    features = len(importance)
    worth = (importance + interaction.sum(1)).sqrt() + 1e-12
    uses = torch.ones(features)
    for _ in range(count * axes - features):  # Spare places go by the highest average.
        uses[(worth / uses).masked_fill(uses >= count, -1).argmax()] += 1
    gain, groups = interaction + 1e-6 * worth * worth[:, None], []
    for left in range(count, 0, -1):
        # A feature with a use for every remaining lattice cannot wait.
        group = (uses == left).nonzero().flatten().tolist()
        while len(group) < axes:
            score = gain[group].sum(0) if group else uses * worth
            score[group] = -1
            group.append(int(score.masked_fill(uses == 0, -1).argmax()))
        uses[group] -= 1
        gain[torch.tensor(group)[:, None], group] *= REPEAT_DISCOUNT
        groups.append(sorted(group))
    return groups
