"""Your own task, for the commands `train` and `compare`."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from monoreg.arguments import check_choice, check_integer
from monoreg.errors import InputError
from monoreg.spec.claims import AnyConstraints
from monoreg.spec.domain import Domain

SPLITS = ("train", "validation", "test")
REGRESSION_LOSSES = ("squared", "absolute", "quantile", "poisson", "gamma", "tweedie")
LOSSES = (*REGRESSION_LOSSES, "logistic", "cross_entropy")

Examples = tuple[Any, Any] | Dataset


@dataclass(frozen=True, eq=False)
class Splits:
    """Training, validation and test examples, with the loss and what the model must keep.

    A `data` config names a function that returns one. The constraints are about the model's
    output: the prediction itself, its logarithm under "poisson", "gamma" and "tweedie", and the
    logits under "logistic" and "cross_entropy".

    Args:
        train, validation, test: A pair `(x, y)`, or a torch `Dataset` of such rows, which is read
            a batch at a time. `x` is a tensor or a dict of tensors, and `y` a tensor.
        constraints: `Constraints`, a list of them, or `{output: Constraints}`. Without an
            output's number, they hold for every output.
        loss: A loss of `MonotoneRegressor`, "logistic" for 0/1 targets, "cross_entropy" for the
            classes 0, 1, 2 and so on, or a function of `(output, y)`.
        metrics: Further scores by name. Each is a function of a whole split's `(output, y)`.
        domain: Where the constraints must hold. By default the box around the training inputs.
        outputs: The number of outputs. By default one for each value in a row of `y`, or one for
            each class.
        quantile, power: For the losses "quantile" and "tweedie".

    >>> import torch
    >>> from monoreg import Constraints
    >>> def examples(rows):
    ...     x = {"price": torch.rand(rows, 1), "history": torch.rand(rows, 12, 3)}
    ...     return x, 1 - x["price"]
    >>> Splits(examples(80), examples(10), examples(10), Constraints(decreasing=["price"])).loss
    'squared'
    """

    train: Examples = field(repr=False)
    validation: Examples = field(repr=False)
    test: Examples = field(repr=False)
    constraints: AnyConstraints
    loss: str | Callable[[Tensor, Tensor], Tensor] = "squared"
    _: KW_ONLY
    metrics: Mapping[str, Callable[[Tensor, Tensor], Any]] | None = None
    domain: Domain | None = None
    outputs: int | None = None
    quantile: float = 0.5
    power: float = 1.5

    def __post_init__(self) -> None:
        for name in SPLITS:
            _check_examples(name, getattr(self, name))
        if not callable(self.loss):
            check_choice("loss", self.loss, LOSSES)
        metrics = self.metrics or {}
        is_named = isinstance(metrics, Mapping) and all(isinstance(key, str) for key in metrics)
        if not is_named or not all(map(callable, metrics.values())):
            raise InputError(f"metrics is {self.metrics!r}. Give {{name: function(output, y)}}.")
        if self.domain is not None and not isinstance(self.domain, Domain):
            raise InputError(f"domain is {self.domain!r}. Give a Domain, or leave it out.")
        if self.outputs is not None:
            check_integer("outputs", self.outputs)


def _check_examples(name: str, examples: Any) -> None:
    if isinstance(examples, Dataset):
        if isinstance(examples, IterableDataset) or not hasattr(examples, "__len__"):
            raise InputError(
                f"{name} is a Dataset that cannot be indexed, so it cannot be shuffled or resumed. "
                "Give one with __len__ and __getitem__."
            )
    elif not isinstance(examples, tuple | list) or len(examples) != 2:
        raise InputError(
            f"{name} is a {type(examples).__name__}. Give a pair (x, y), or a torch Dataset."
        )
