"""Calibrators, then one Kronecker-factored lattice over all features."""

from typing import Any

from monoreg.models.lattice.stack import LatticeStack
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain


class KroneckerLatticeNetwork(LatticeStack):
    """A calibrated lattice whose size is linear in the features (Morioka et al., ICLR 2021).

    Maps (batch, features) to (batch, 1), and obeys `constraints` everywhere.

    Args:
        data, weights: training rows, which place the keypoints, and their sample weights.
        terms: how many products of one factor for each feature are summed.
        lattice_size: vertices along each axis.

    >>> import torch
    >>> net = KroneckerLatticeNetwork(Constraints([0], [1]), Domain([0] * 40, [1] * 40))
    >>> net(torch.rand(5, 40)).shape
    torch.Size([5, 1])
    """

    def __init__(
        self,
        constraints: Constraints,
        domain: Domain,
        *,
        data: Any = None,
        weights: Any = None,
        terms: int = 8,
        lattice_size: int = 2,
        keypoints: int = 20,
    ) -> None:
        layers: list[dict[str, Any]] = [
            {"layer": "calibrator", "keypoints": keypoints},
            {"layer": "kronecker", "terms": terms, "size": lattice_size},
        ]
        super().__init__(constraints, domain, layers, data=data, weights=weights)
        options = {"terms": terms, "lattice_size": lattice_size, "keypoints": keypoints}
        self.architecture = {"constraints": constraints, "domain": domain, **options}
