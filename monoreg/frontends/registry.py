"""Where a frontend says which classes it describes, and how its library's models are called.

A frontend accepts only the classes, fields and values that it knows. For anything else it raises
`NotUnderstood`, and that part of the model becomes opaque: it is named, and searched.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from monoreg.errors import InputError
from monoreg.ir.features import Features, NotUnderstood, Rows
from monoreg.ir.model import HasTableModel
from monoreg.ir.parts import OpaquePart
from monoreg.ir.terms import Member, Term
from monoreg.probing.patches import find_patch

# A fitted object of any library. Each frontend knows the attributes of its own.
Model = Any
Json = dict[str, Any]  # An object in a model's file.

# The methods that may give a model's scores, from the most preferred.
SCORING_METHODS = ("predict_proba", "decision_function", "predict")


@dataclass(frozen=True)
class Call:
    """A call of a model's `method` on some features. `label` is the model's name in a pipeline."""

    features: Features
    method: str
    label: str = ""


Frontend = Callable[[Model, Call], Term]
_Function = TypeVar("_Function", bound=Frontend)
_FRONTENDS: dict[str, Frontend] = {}

# Stands for the name of any class that has a `table_model` method.
SELF_DESCRIBING = "HasTableModel"


def frontend(package: str, *class_names: str) -> Callable[[_Function], _Function]:
    """Registers a function that describes these exact classes, and none of their subclasses.

    A `*` in a name stands for both "Regressor" and "Classifier".
    """

    def register(function: _Function) -> _Function:
        for name in class_names:
            for ending in ("Regressor", "Classifier"):
                _FRONTENDS[f"{package}.{name.replace('*', ending)}"] = function
        return function

    return register


def describe_model(model: Model, call: Call) -> Term:
    """All that the call returns, as a term. A model that is not understood is an opaque part."""
    name = model_name(model, call.label)
    describes_itself = isinstance(model, HasTableModel)
    function = _FRONTENDS.get(
        f"monoreg.{SELF_DESCRIBING}" if describes_itself else class_name(model)
    )
    is_patched = function is not None and not describes_itself and is_changed(model)
    try:
        if function is None or is_patched:
            raise NotUnderstood(f"{name} is not understood")
        if call.method == "predict" and library_of(model).classes(model) is not None:
            raise NotUnderstood(f"{name} gives labels, not scores")
        return function(model, call)
    except NotUnderstood as error:
        example = library_of(model).call(model, call.method, call.features.example)
        width = np.asarray(example).reshape(len(example), -1).shape[1]
        return OpaquePart(call.features, str(error), width, is_patched)


def describe_member(model: Model, call: Call) -> Term:
    """A model inside another, which is to be compared with its own predictions."""
    return Member(describe_model(model, call), call.features, getattr(model, call.method))


def class_name(model: Model) -> str:
    """As in "sklearn.Pipeline". A user's subclass has the name of the user's own package."""
    return f"{_package(type(model))}.{type(model).__name__}"


def is_changed(model: Model) -> bool:
    """Whether a method that scores or transforms rows is not the one that its class came with."""
    libraries = (_package(type(model)), "sklearn")
    methods = (*SCORING_METHODS, "transform", "inverse_transform")
    return find_patch(model, libraries, methods) is not None


def known_name(model: Model) -> str:
    """The name of a model's class, or "" if it no longer runs that class's code."""
    return "" if is_changed(model) else class_name(model)


def model_name(model: Model, label: str = "") -> str:
    """A model or a step as a verdict names it."""
    kind = type(model).__name__
    if is_changed(model):
        kind += " with a replaced method"
    return f"the step {label!r} ({kind})" if label else f"the {kind}"


def require_known(what: str, found: Any, known: Any) -> None:
    """Refuses fields or values that a frontend was not written for, such as a newer version's."""
    if unknown := sorted(map(str, set(found) - set(known))):
        raise NotUnderstood(f"{what} {unknown[0]!r} is not understood")


class Inputs(NamedTuple):
    """The names and the number of the columns that a model takes, as far as it tells."""

    names: list[str] | None
    width: int | None


class Library:
    """How to call the models of one library. This class has scikit-learn's conventions."""

    def inputs(self, model: Model) -> Inputs:
        """The columns that the model was trained on."""
        names = getattr(model, "feature_names_in_", None)
        if names is not None and all(name == f"Column_{k}" for k, name in enumerate(names)):
            names = None  # LightGBM makes these up, and a pipeline passes them on.
        return Inputs(
            None if names is None else list(names), getattr(model, "n_features_in_", None)
        )

    def classes(self, model: Model) -> list[Any] | None:
        """A classifier's labels, in the order of its outputs."""
        labels = getattr(model, "classes_", None)
        if labels is None or not len(labels):
            return None
        return list(labels) if isinstance(labels, list) else np.asarray(labels).tolist()

    def method(self, model: Model) -> str:
        """The method that gives the model's scores."""
        is_classifier = hasattr(model, "predict_proba") or self.classes(model) is not None
        candidates = SCORING_METHODS if is_classifier else ("predict",)
        return next(name for name in candidates if hasattr(model, name))

    def call(self, model: Model, method: str, rows: Rows, *args: Any, **kwargs: Any) -> Any:
        """What the method returns for some rows."""
        return getattr(model, method)(rows, *args, **kwargs)

    def takes_arrays(self, model: Model) -> bool:
        """Whether the model takes an array as it is, and not as a frame with its columns' names."""
        return self.inputs(model).names is None

    def typed(self, model: Model, frame: pd.DataFrame) -> pd.DataFrame:
        """The model's columns, with the types that the model is known to have been trained on."""
        return frame

    def text_columns(self, model: Model, frame: pd.DataFrame) -> dict[int, Sequence[str]]:
        """The columns of a file to read as text, by position, each with its known levels."""
        return {}

    def from_file(self, model: Model, frame: pd.DataFrame) -> pd.DataFrame:
        """The columns that were read from a file, as a model from a file takes them."""
        return self.typed(model, frame)

    def stated_directions(self, model: Model) -> dict[int, int]:
        """For some columns' positions, +1 or -1: the constraints that the model's file states."""
        return {}

    @contextmanager
    def on_one_thread(self, model: Model) -> Iterator[None]:
        """Keeps the model from starting OpenMP threads of its own for a while."""
        yield


_DEFAULT_LIBRARY = Library()
_LIBRARIES: dict[str, Library] = {}


def register_library(name: str, library: Library) -> None:
    """`name` is a package, or one class as `class_name` gives it. Subclasses are included."""
    _LIBRARIES[name] = library


def library_of(model: Model) -> Library:
    """How to call a model."""
    for base in type(model).__mro__:
        for name in (f"{_package(base)}.{base.__name__}", _package(base)):
            if name in _LIBRARIES:
                return _LIBRARIES[name]
    return _DEFAULT_LIBRARY


def require_numbers(cells: pd.Series) -> pd.Series:
    """A file's column for a model that takes it as numbers. Booleans become 0 and 1."""
    if cells.dtype == "boolean":
        return cells.astype("Int8")
    if cells.dtype.kind != "O":
        return cells
    words = cells[cells.notna() & pd.to_numeric(cells.astype(object), errors="coerce").isna()]
    words = words if len(words) else cells.dropna()
    if not len(words):
        return cells.astype(object).where(cells.notna(), np.nan).astype(float)
    raise InputError(
        f"The model takes numbers for {cells.name!r}, but row {words.index[0]} holds "
        f"{words.iloc[0]!r}. Give the column as it was in training."
    )


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]
