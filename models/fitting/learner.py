"""The fitting protocol: a `Learner` takes a `FitContext` and returns a `FitResult`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from monoreg.data.stored import StoredRows
from monoreg.encoding.expansion import Input
from monoreg.models.fitting.objectives import Objective
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain
from monoreg.training import Trainer
from monoreg.training.shuffle_buffer import ShuffleBuffer

_SCORED_AT_ONCE = 8192  # rows, which bounds the memory that a network's hidden units take
_BUFFER_CELLS = 32_000_000  # 128 MB of streamed rows, which is many batches for any table


class EncodedRows(NamedTuple):
    """Encoded rows (n, inputs), with their scaled targets (n,) and weights (n,)."""

    x: Tensor
    y: Tensor
    weight: Tensor

    def resampled(self) -> "EncodedRows":
        """As many rows of equal weight, each drawn in proportion to its weight."""
        if self.weight.min() == self.weight.max():
            return self
        total, count = self.weight.double().cumsum(0), len(self.weight)
        drawn = torch.searchsorted(total, (torch.arange(count).double() + 0.5) * total[-1] / count)
        return EncodedRows(self.x[drawn], self.y[drawn], torch.ones_like(self.weight))

    def subset(self, mask: Tensor) -> "EncodedRows":
        """The rows where the mask holds, with weights that average 1."""
        weight = self.weight[mask].double()
        # In float32, the weights of a few rows may all have become 0.
        weight = weight / weight.mean() if weight.any() else torch.ones_like(weight)
        return EncodedRows(self.x[mask], self.y[mask], weight.to(self.weight.dtype))


class Predictor(Protocol):
    """A fitted network or tree ensemble, which maps (rows, inputs) to (rows, outputs)."""

    def __call__(self, inputs: Tensor, /) -> Tensor | np.ndarray: ...


@runtime_checkable
class CountsParameters(Protocol):
    """A predictor whose learned values are not all torch parameters."""

    def count_parameters(self) -> int: ...


@dataclass(frozen=True)
class FitContext:
    """All that a model needs to fit itself. The options are the estimator's own.

    Attributes:
        validation: `train` itself for a table that is too small to spare rows, and for a learner
            that cross-validates.
        inputs: What each input is, and which raw column it comes from.
        column_names: Those of the raw columns in order, and then those of any derived ones.
        groups, validation_groups: A number for each row. Rows that share one belong in one fold.
        validation_given: Whether the user chose the validation rows. If not, they are a random
            part of the table, and a learner may pool them with the rest.
        more_rows: Training rows that stay on disk. `train` is then a sample of the table.
    """

    constraints: Constraints
    domain: Domain
    objective: Objective
    train: EncodedRows
    validation: EncodedRows
    seed: int = 0
    trainer: Trainer | None = None
    penalty: Callable[..., nn.Module] | None = None
    penalty_weight: float | str = "auto"
    log: Callable[[dict[str, float]], None] | None = None
    checkpoint: Path | None = None
    inputs: Sequence[Input] = ()
    column_names: Sequence[str] = ()
    groups: Tensor | None = None
    validation_groups: Tensor | None = None
    validation_given: bool = False
    more_rows: Sequence[StoredRows[EncodedRows]] = ()

    @property
    def training_rows(self) -> int:
        """Their number, with `more_rows`."""
        return len(self.train.y) + sum(piece.count for piece in self.more_rows)

    def training_data(self) -> TensorDataset | ShuffleBuffer:
        """All the training rows, as a trainer takes them."""
        return self.shuffle_buffer() if self.more_rows else TensorDataset(*self.train)

    def shuffle_buffer(self) -> ShuffleBuffer:
        """`train` and `more_rows` together."""
        in_memory = StoredRows(len(self.train.y), TensorDataset(*self.train).__getitem__)
        return ShuffleBuffer([in_memory, *self.more_rows], _BUFFER_CELLS // self.train.x.shape[1])

    def sample(self) -> Tensor:
        """The training inputs, resampled so that their quantiles and means follow the weights."""
        return self.train.resampled().x

    def holding_out(self, is_held: Tensor) -> "FitContext":
        """The context in which the masked training rows are the validation rows instead."""
        return replace(
            self,
            train=self.train.subset(~is_held),
            validation=self.train.subset(is_held),
            groups=None if self.groups is None else self.groups[~is_held],
            validation_groups=None if self.groups is None else self.groups[is_held],
        )


@dataclass(frozen=True)
class FitResult:
    """What a `Learner` returns.

    Attributes:
        predictor: The fitted model, with `context.objective.width` outputs.
        held_out_outputs: Needed only if the predictor was also trained on the validation rows.
            It then holds the outputs (validation rows, width) of a model that had not seen them.
        best_step: The training step whose weights were kept. Trees have none.
        out_of_fold_outputs: For a learner that holds out folds of the training rows: each one's
            outputs from a model that had not seen it, or NaN. They set the level of a quantile,
            which otherwise takes further fits on a small table.
    """

    predictor: Predictor
    held_out_outputs: Tensor | None = None
    best_step: int | None = None
    out_of_fold_outputs: Tensor | None = None

    def validation_outputs(self, validation: EncodedRows) -> Tensor:
        """Float64 outputs (rows, width) for the validation rows, which models can be judged by."""
        if self.held_out_outputs is None:
            return outputs_of(self.predictor, validation.x)
        return self.held_out_outputs.cpu().double()


class Learner:
    """A model class that fits itself. An estimator calls `learn` with a partial's keywords.

    Attributes:
        multi_output: Whether it fits several outputs. Otherwise one is fitted for each.
        level_codes: Whether it wants each text column's code as an input, and no indicators.
        takes_penalty: Whether it trains with `context.penalty`. Otherwise a penalty is refused.
        cross_validates: Whether it holds out folds of its own, so that the estimator need not.
        streams: Whether it trains on `context.more_rows` too. Otherwise they are refused.
    """

    multi_output: ClassVar[bool] = False
    level_codes: ClassVar[bool] = False
    takes_penalty: ClassVar[bool] = False
    cross_validates: ClassVar[bool] = False
    streams: ClassVar[bool] = False

    @classmethod
    def learn(cls, context: FitContext, **options: Any) -> FitResult:
        """Fit a new model of this class on `context.train`."""
        raise NotImplementedError


def count_parameters(predictor: Predictor) -> int:
    """The number of learned values."""
    if isinstance(predictor, CountsParameters):
        return predictor.count_parameters()
    weights = predictor.parameters() if isinstance(predictor, nn.Module) else ()
    return sum(each.numel() for each in weights)


@torch.no_grad()
def outputs_of(predictor: Predictor, inputs: Tensor) -> Tensor:
    """A predictor's outputs (rows, width) for encoded rows, in float64 on the CPU."""
    like = next(predictor.parameters(), inputs) if isinstance(predictor, nn.Module) else inputs
    chunks = [torch.as_tensor(predictor(x.to(like))) for x in inputs.split(_SCORED_AT_ONCE)]
    return torch.cat(chunks).reshape(len(inputs), -1).cpu().double()
