"""An ensemble of small lattices whose inputs are grouped by how strongly they interact."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import TensorDataset

from monoreg.arguments import check_integer
from monoreg.errors import InputError
from monoreg.layers import Lattice
from monoreg.layers.lattice import lattice_sizes
from monoreg.models.lattice.stack import LatticeStack, json_values
from monoreg.models.neural.scaling import rows_in_box
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain
from monoreg.training import Supervised, Trainer

MOST_PAIRED = 40  # Only this many of the most important features are tried in pairs.
FIRST_FIT = Trainer(lr=0.03, min_steps=300, max_steps=300, validate_every=300, progress=False)
REPEAT_DISCOUNT = 0.5


class Crystals(LatticeStack):
    """Calibrators, then a weighted average of lattices (Canini et al., NIPS 2016).

    A first fit puts a two-input lattice on each pair of features, and takes its twist as the
    pair's interaction. Features then get places by importance, beside those they interact with.

    Args:
        data, targets: the training rows, and their 0/1 classes or standardised values.
        lattices: raised, if need be, until every feature has a place.
        groups: the features of each lattice, by position. With these, no first fit is made.
        smoothness, torsion: as in `DeepLatticeNetwork`.
    """

    def __init__(
        self,
        constraints: Constraints,
        domain: Domain,
        *,
        data: Any = None,
        targets: Any = None,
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
            importance, interaction = interactions(constraints, domain, data, targets)
            groups = crystallize(importance, interaction, count, axes)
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
        super().__init__(constraints, domain, layers, data=data)
        options |= {"keypoints": keypoints, "smoothness": smoothness}
        self.architecture = {"constraints": constraints, "domain": domain, **options}


def interactions(
    constraints: Constraints, domain: Domain, data: Any, targets: Any
) -> tuple[Tensor, Tensor]:
    """Each feature's importance, and each pair's interaction, as variances of fitted terms."""
    if data is None or targets is None:
        raise InputError("Crystals groups features by a first fit: give data= and targets=.")
    rows = rows_in_box(data, domain)
    y = torch.tensor(json_values(targets)).to(rows).reshape(-1, 1)
    if len(y) != len(rows) or not y.isfinite().all():
        raise InputError(f"targets must be {len(rows)} finite numbers, one for each row of data.")
    spread, slopes = _first_fit(constraints, domain, rows, y, [[i] for i in range(len(domain))])
    importance = spread * slopes.diff()[:, 0].square()
    interaction = torch.zeros(len(domain), len(domain))
    leading = importance.argsort(descending=True, stable=True)[:MOST_PAIRED].tolist()
    if pairs := list(itertools.combinations(leading, 2)):
        spread, corners = _first_fit(constraints, domain, rows, y, pairs)
        first, second = torch.tensor(pairs).unbind(1)
        twist = corners.diff(dim=1).diff(dim=2).flatten()
        interaction[first, second] = spread[first] * spread[second] * twist.square()
    return importance, interaction + interaction.T


def _first_fit(
    constraints: Constraints, domain: Domain, rows: Tensor, y: Tensor, groups: Sequence[Any]
) -> tuple[Tensor, Tensor]:
    """Fit a sum of lattices. Returns each calibrated feature's variance, and the vertex values."""
    layers: list[dict[str, Any]] = [
        {"layer": "calibrator", "keypoints": 8, "lr_scale": 0.3},
        {"layer": "lattice", "groups": groups, "bounded": False},
        {"layer": "linear"},
    ]
    model = LatticeStack(constraints, domain, layers, data=rows)
    calibrator, lattice, average = model.layers.children()
    assert isinstance(lattice, Lattice)
    with torch.no_grad():
        lattice.weight.zero_()
        average.get_parameter("weight").fill_(len(groups) ** -0.5).requires_grad_(False)
        average.get_parameter("bias").zero_()
    if ((y == 0) | (y == 1)).all():
        loss: Any = functional.binary_cross_entropy_with_logits
    else:
        loss, y = functional.mse_loss, (y - y.mean()) / y.std(correction=0).clamp(min=1e-12)
    sample = torch.randperm(len(rows))[:4096]
    FIRST_FIT.fit(Supervised(model, loss, (rows[sample], y[sample])), TensorDataset(rows, y))
    with torch.no_grad():
        return calibrator(rows[sample]).var(0, correction=0), lattice.vertex_values()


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
