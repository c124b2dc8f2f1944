"""What the classifier and the regressor share: encoding, fitting and scoring raw rows."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_random_state
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from monoreg import Regularized
from monoreg.checks.verdict import Audit
from monoreg.encoding.encoding import Encoding
from monoreg.errors import InputError
from monoreg.models.assembled import Assembled
from monoreg.models.estimators.auditing import audit_estimator
from monoreg.models.estimators.inputs import as_frame, as_target, as_weights, merge_few, split
from monoreg.models.estimators.losses import Loss, Rows
from monoreg.models.lattice.auto_dln import AutoLatticeNetwork
from monoreg.models.trees.boosted import BoostedTrees
from monoreg.training import Supervised, Trainer

_CHUNK = 8192
_FLAT = 1e-4  # Outputs are logits or standardised, so a spread under this is none.


class MonotoneEstimator(BaseEstimator):
    """The base of `MonotoneClassifier` and `MonotoneRegressor`, which document the parameters."""

    increasing: Sequence[Hashable] | None
    decreasing: Sequence[Hashable] | None
    ordered: Mapping[Any, Sequence[Hashable]] | None
    model: Callable[..., Any] | None
    penalty: Callable[..., nn.Module] | None
    penalty_weight: float | str
    trainer: Trainer | None
    validation_fraction: float
    random_state: Any

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        validation: tuple[Any, Any] | None = None,
        log: Callable[[dict[str, float]], None] | None = None,
        checkpoint: Path | None = None,
    ) -> Self:
        """Fit on a raw table.

        Args:
            sample_weight: One weight a row. A row of weight 0 is left out.
            validation: `(X, y)` that picks the checkpoint. By default rows of `X` are held out.
            log: Called with each round's figures.
            checkpoint: A file that training writes as it goes, and resumes from.
        """
        self.__dict__.pop("network_", None)
        frame = as_frame(X)
        target, weight = as_target(y, frame), as_weights(sample_weight, frame)
        frame, target, weight = frame[weight > 0], target[weight > 0], weight[weight > 0]
        self._learn_target(target)
        frame, values, weight = merge_few(frame, self._values(target), weight)
        encoding = Encoding.fit(
            frame,
            values,
            increasing=() if self.increasing is None else self.increasing,
            decreasing=() if self.decreasing is None else self.decreasing,
            ordered=self.ordered,
        )
        self._adopt(encoding, self._fit_loss(values, weight), named=hasattr(X, "columns"))
        rows = Rows(
            encoding.expand_training(encoding.read(frame), values),
            self.loss_.scaled(values),
            torch.tensor(weight / weight.mean(), dtype=torch.float32),
        )
        seed = self._seed()
        if validation is None:
            parts = split(values, self.validation_fraction, seed)
            train, held = (Rows(*(column[part] for column in rows)) for part in parts)
        else:
            train, held = rows, self._validation_rows(*validation)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.network_ = self._fit_network(train, held, seed, log, checkpoint)
        return self

    def response(self, X: Any) -> np.ndarray:
        """What the constraints are about: the value, or the positive class's probability."""
        outputs = self._outputs(X)
        return self.loss_.link(outputs).numpy()

    def encode(self, X: Any) -> Tensor:
        """Raw rows as `network_` takes them."""
        check_is_fitted(self)
        return self._expand(torch.from_numpy(self._read(X)))

    def audit(
        self,
        data: Any = None,
        *,
        budget: float = 10.0,
        seed: int = 0,
        tolerance: float | None = None,
    ) -> Audit:
        """What `monoreg.audit(estimator, ...)` returns: the verdict in the table's own terms."""
        check_is_fitted(self)
        return audit_estimator(self, data, budget, seed, tolerance)

    @property
    def columns_(self) -> dict[str, str]:
        """The columns that the model reads, each with "number" or "text" (dates are text)."""
        kinds = {column.name: column.kind for column in self.encoding_.columns}
        return {name: "number" if kind == "number" else "text" for name, kind in kinds.items()}

    @property
    def n_parameters_(self) -> int:
        """The number of learned values."""
        if isinstance(self.network_, BoostedTrees):
            return self.network_.leaves
        return sum(weight.numel() for weight in self.network_.parameters())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def _learn_target(self, target: pd.Series) -> None:
        """Note what `_values` needs to know."""

    def _values(self, target: pd.Series) -> np.ndarray:
        """The target as float64."""
        raise NotImplementedError

    def _fit_loss(self, y: np.ndarray, weight: np.ndarray) -> Loss:
        raise NotImplementedError

    def _subject(self) -> str:
        """The response, as a verdict or an axis names it."""
        raise NotImplementedError

    def _adopt(self, encoding: Encoding, loss: Loss, *, named: bool) -> None:
        self.encoding_, self.loss_ = encoding, loss
        self.constraints_, self.domain_ = encoding.constraints, encoding.domain
        self.n_features_in_ = len(encoding.columns)
        self.__dict__.pop("feature_names_in_", None)
        if named:
            self.feature_names_in_ = np.array(encoding.names, dtype=object)

    def _seed(self) -> int:
        state = check_random_state(self.random_state)
        given = isinstance(self.random_state, int | np.integer)
        return int(self.random_state if given else state.randint(2**31))

    def _validation_rows(self, x: Any, y: Any) -> Rows:
        values = self._values(as_target(y, as_frame(x)))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a split is bound to leave rare levels unseen
            codes = torch.from_numpy(self._read(x))
        return Rows(self.encoding_.expand(codes), self.loss_.scaled(values), torch.ones(len(codes)))

    def _build(self, train: Rows) -> Any:
        factory: Any = AutoLatticeNetwork if self.model is None else self.model
        if isinstance(factory, nn.Module) or not callable(factory):
            raise InputError(
                f"model is a {type(factory).__name__}. Give a class or function that builds one "
                "from (constraints, domain), as functools.partial(MLP, hidden=[64, 64])."
            )
        wanted = inspect.signature(factory).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in wanted.values())
        given = {"data": train.x} if "data" in wanted or takes_any else {}
        if "targets" in wanted:
            given["targets"] = train.y
        return factory(self.constraints_, self.domain_, **given)

    def _fit_network(
        self, train: Rows, held: Rows, seed: int, log: Any, checkpoint: Path | None
    ) -> Any:
        network = model = self._build(train)
        if isinstance(network, BoostedTrees):
            if self.penalty is not None:
                raise InputError("A penalty cannot train boosted trees. Leave the penalty out.")
            network.fit(train, held, self.loss_, seed)
            return network
        if self.penalty is not None:
            penalty = self.penalty(self.constraints_, self.domain_)
            weight: Any = self.penalty_weight
            if weight == "auto":
                weight = getattr(penalty, "estimator_weight", weight)
            model = Regularized(network, penalty, weight=weight)
        task = Supervised(model, self.loss_.mean, held)
        trainer = self.trainer or getattr(network, "trainer", Trainer())
        trainer.fit(task, TensorDataset(*train), seed=seed, log=log, checkpoint=checkpoint)
        if self.penalty is not None:
            _warn_if_flat(network, train)
        # In float64 a row's score does not depend on its batch, and rounding stays near 1e-16.
        return network.double() if isinstance(network, Assembled) else network

    def _read(self, x: Any) -> np.ndarray:
        frame = as_frame(x)
        if not (hasattr(x, "columns") and hasattr(self, "feature_names_in_")):
            if frame.shape[1] != self.n_features_in_:
                raise InputError(
                    f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
            frame = frame.set_axis(self.encoding_.names, axis=1)
        return self.encoding_.read(frame)

    def _expand(self, codes: Tensor) -> Tensor:
        rows = self.encoding_.expand(codes)
        if isinstance(self.network_, nn.Module):
            return rows.to(next(self.network_.parameters()))
        return rows

    def _outputs(self, x: Any) -> Tensor:
        check_is_fitted(self)
        return self._outputs_at(self._read(x))

    def _outputs_at(self, codes: np.ndarray | Tensor) -> Tensor:
        """The network's outputs (rows,) in float64, in bounded memory."""
        chunks = torch.as_tensor(codes).split(_CHUNK)
        with torch.no_grad():
            outputs = [torch.as_tensor(self.network_(self._expand(chunk))) for chunk in chunks]
        return torch.cat(outputs).reshape(len(codes)).to("cpu", torch.float64)


@torch.no_grad()
def _warn_if_flat(network: nn.Module, train: Rows) -> None:
    """A constant meets every constraint, so it passes the audit and must be named here."""
    like = next(network.parameters())
    outputs = torch.cat([network(chunk.to(like)) for chunk in train.x.split(_CHUNK)])
    if outputs.max() - outputs.min() < _FLAT < train.y.max() - train.y.min():
        warnings.warn(
            "The trained model gives every row the same prediction. Lower the penalty's weight "
            "(try 0.001 for BoundPenalty on a deep net), and check the constraints' directions.",
            stacklevel=4,
        )
