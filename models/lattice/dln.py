"""The six-layer Deep Lattice Network."""

import math
from collections.abc import Sequence
from typing import Any

from monoreg.arguments import check_integer
from monoreg.errors import InputError
from monoreg.layers.lattice import lattice_sizes
from monoreg.models.lattice.builders import StackShapes
from monoreg.models.lattice.stack import LatticeStack, json_values
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain, Feature

_NOT_OPTIONS = ("self", "__class__", "constraints", "domain", "data", "weights")


class DeepLatticeNetwork(LatticeStack):
    """Calibrators, linear, calibrators, lattices, calibrators, linear (You et al., NIPS 2017).

    Maps (batch, features) to (batch, outputs). Every output obeys `constraints` everywhere, in
    any training loop. NaN counts as a missing value, and gets a learned stand-in.

    Args:
        data: training rows. With them the first keypoints sit at quantiles, not at even steps.
        weights: the sample weights of those rows.
        lattices, lattice_inputs, lattice_size, interpolation: the ensemble; see `Lattice`.
        keypoints: for each feature, at most.
        inner_keypoints: in the two later calibrator layers. By default as many as `keypoints`.
        constrained_share: the share of the lattices' inputs that constrained features may reach.
            Free features reach all of them.
        monotone_calibrators: whether the calibrators of free inputs must rise too.
        convex, concave: features whose first calibrator has that shape. The model need not.
        smoothness, torsion: the weights, in `regularization()`, of the first calibrators'
            `hessian()` and the lattices' `torsion()`.
        calibrator_lr_scale: the first layer's learning rate in `parameter_groups()`, as a factor.

    >>> import torch
    >>> net = DeepLatticeNetwork(Constraints(increasing=[0], peak=[1]), Domain([0] * 3, [1] * 3))
    >>> net(torch.rand(5, 3)).shape
    torch.Size([5, 1])
    """

    def __init__(
        self,
        constraints: Constraints,
        domain: Domain,
        *,
        data: Any = None,
        weights: Any = None,
        lattices: int = 16,
        lattice_inputs: int = 4,
        keypoints: int = 20,
        inner_keypoints: int | None = None,
        interpolation: str = "multilinear",
        lattice_size: int = 2,
        outputs: int = 1,
        constrained_share: float = 0.5,
        monotone_calibrators: bool = False,
        convex: Sequence[Feature] = (),
        concave: Sequence[Feature] = (),
        smoothness: float = 0.0,
        torsion: float = 0.0,
        calibrator_lr_scale: float = 1.0,
    ) -> None:
        options = {
            name: json_values(value) for name, value in locals().items() if name not in _NOT_OPTIONS
        }
        axes, count = (
            check_integer("lattice_inputs", lattice_inputs),
            check_integer("lattices", lattices),
        )
        lattice_sizes(lattice_size, axes, count)
        if not 0 < constrained_share <= 1:
            raise InputError(f"constrained_share must be in (0, 1], not {constrained_share!r}.")
        kinds = ["calibrator", "linear", "calibrator", "lattice", "calibrator", "linear"]
        shapes = StackShapes.of(constraints, domain, kinds, type(self).__name__)
        share = 1 if all(shapes.directions) else constrained_share
        calibrator = {"layer": "calibrator", "monotone": monotone_calibrators}
        inner = calibrator | {
            "keypoints": keypoints if inner_keypoints is None else inner_keypoints
        }
        first = calibrator | {"keypoints": keypoints, "convex": convex, "concave": concave}
        ensemble = {"layer": "lattice", "lattices": count, "inputs": axes, "size": lattice_size}
        width = count * axes
        if share == 1:  # The embedding's outputs are all alike, so a shuffle would only cost time.
            ensemble["groups"] = [list(range(at, at + axes)) for at in range(0, width, axes)]
        layers: list[dict[str, Any]] = [
            first | {"hessian": smoothness, "lr_scale": calibrator_lr_scale},
            {"layer": "linear", "outputs": width, "constrained": math.ceil(share * width)},
            inner,
            ensemble | {"interpolation": interpolation, "torsion": torsion},
            inner,
            {"layer": "linear", "outputs": outputs},
        ]
        super().__init__(constraints, domain, layers, data=data, weights=weights)
        self.architecture = {"constraints": constraints, "domain": domain, **options}
