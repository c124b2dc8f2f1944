"""The MLP that the penalties train, made monotone by construction."""

from collections.abc import Sequence

from torch import Tensor, nn

from monoreg.constrained.module import Constrained
from monoreg.errors import InputError
from monoreg.models.assembled import Assembled
from monoreg.models.neural.mlp import MLP
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain


class ConstrainedMLP(Constrained, Assembled):
    """`Constrained` around the hidden layers of an `MLP`: (batch, features) -> (batch, 1).

    Args:
        hidden, activation: Of the backbone.
        head, keypoints: The `hidden` and `keypoints` of `Constrained`.

    >>> from monoreg import Constraints, Domain
    >>> domain = Domain([0, 0], [1, 1])
    >>> ConstrainedMLP(Constraints(increasing=[0]), domain)(domain.uniform(5)).shape
    torch.Size([5, 1])
    """

    def __init__(
        self,
        constraints: Constraints,
        domain: Domain,
        *,
        data: Tensor | None = None,
        hidden: Sequence[int] = (64, 64),
        activation: str = "relu",
        head: int = 16,
        keypoints: int = 12,
    ) -> None:
        if not hidden:
            raise InputError("hidden is empty. Give the width of one layer or more.")
        mlp = MLP(Constraints(), domain, data=data, hidden=hidden, activation=activation)
        backbone = nn.Sequential(mlp.inputs, *list(mlp.layers)[:-1])
        super().__init__(
            backbone,
            constraints,
            domain,
            width=hidden[-1],
            data=data,
            hidden=head,
            keypoints=keypoints,
        )
        own = {"constraints": constraints, "head": head, "keypoints": keypoints}
        self.architecture = mlp.architecture | own
