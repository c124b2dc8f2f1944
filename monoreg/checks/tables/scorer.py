"""Calls a user's model by the method that the user would call, and names its outputs."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from monoreg.errors import InputError, suggest
from monoreg.frontends.registry import SCORING_METHODS, Model, library_of
from monoreg.ir.features import Rows
from monoreg.probing.probe import Transform
from monoreg.spec.shapes import Output


@dataclass(frozen=True, eq=False)
class Scorer:
    """A model with the name of its method, and the user's `transform` and further arguments."""

    model: Model
    method: str
    transform: Transform | None = None
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model, **call: Any) -> "Scorer":
        """`model` is an estimator, one of its scoring methods, or a function."""
        call = {name: value for name, value in call.items() if value is not None}
        if inspect.ismethod(model) and model.__name__ in SCORING_METHODS:
            owner = model.__self__
            if getattr(getattr(owner, model.__name__, None), "__func__", None) is model.__func__:
                return cls(owner, model.__name__, **call)
        if callable(model):
            return cls(model, "__call__", **call)
        if not hasattr(model, "predict"):
            raise InputError(
                f"A {type(model).__name__} has no predict method, and cannot be called. Pass a "
                "fitted estimator, a module, or a function from rows to scores."
            )
        return cls(model, library_of(model).method(model), **call)

    @property
    def has_arguments(self) -> bool:
        """Whether the model gets anything beside the rows."""
        return bool(len(self.args) or self.kwargs)

    def __call__(self, rows: Rows) -> np.ndarray:
        """(rows, outputs), in the model's own precision."""
        with warnings.catch_warnings(action="ignore"):
            library = library_of(self.model)
            returned = library.call(self.model, self.method, rows, *self.args, **self.kwargs)
        scores = np.asarray(returned if self.transform is None else self.transform(returned))
        if scores.dtype.kind not in "fiub" or scores.shape[:1] != (len(rows),) or scores.ndim > 2:
            raise InputError(
                f"The model's {self.method} returns {scores.dtype} of shape {scores.shape} for "
                f"{len(rows)} rows. It must return one number, or one row of numbers, for each."
            )
        return scores.reshape(len(rows), -1)

    def outputs(self, width: int) -> "Outputs":
        """The names of the `width` outputs that it gives."""
        classes = library_of(self.model).classes(self.model)
        if classes is None or self.transform is not None or self.method not in SCORING_METHODS[:2]:
            is_plain = self.method == "predict" and not (self.transform or self.has_arguments)
            return Outputs(list(range(width)), "the prediction" if is_plain else "the output")
        # Of two classes, a single score is that of the second.
        labels, positive = classes[-width:], getattr(self.model, "positive_class_", None)
        what = "probability" if self.method == "predict_proba" else "score"
        usual = labels.index(positive) if positive in labels else width - 1
        return Outputs(labels, f"the {what} of class", True, usual if width <= 2 else None)


@dataclass(frozen=True)
class Outputs:
    """A model's outputs, by the names that constraints give them.

    Attributes:
        phrase: the only output in words or, for classes, what comes before a label.
        usual: the class that constraints are about if they name none.
    """

    names: list[Any]
    phrase: str
    are_classes: bool = False
    usual: int | None = None

    def index(self, output: Output) -> int:
        """Where an output is among the scores."""
        names, kind = self.names, "classes" if self.are_classes else "outputs"
        if output is None and (len(names) == 1 or self.usual is not None):
            return self.usual or 0
        if output is None:
            raise InputError(
                f"The model has {len(names)} {kind}: {names[:12]}. Say which are constrained, as "
                f"in {{{names[-1]!r}: constraints}}, or class={names[-1]} for the command."
            )
        if output not in names:
            raise InputError(
                f"{output!r} is not one of the model's {kind}. {suggest(output, names)}"
            )
        return names.index(output)

    def subject(self, output: Output) -> str:
        """An output as a verdict names it."""
        if self.are_classes:
            return f"{self.phrase} {self.names[self.index(output)]!r}"
        return self.phrase if output is None else f"output {output!r}"
