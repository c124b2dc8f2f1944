"""Calls a user's model on rows of codes, by the method that the user would call."""

import inspect
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.exceptions import NotFittedError

from monoreg.checks.external import boosters
from monoreg.checks.external.schema import Schema
from monoreg.errors import InputError, require, suggest
from monoreg.probing.probe import Transform
from monoreg.spec.domain import Domain
from monoreg.spec.shapes import Output

_METHODS = ("predict_proba", "decision_function", "predict")


class Scorer:
    """A model and its domain, which is the caller's or else the smallest one around `tables`.

    Attributes:
        method: the name of the method that is called.
        plain: whether the call is that method's alone, with no transform or further arguments.
        sizes: how many of `schema.rows` come from each of the tables.
    """

    def __init__(
        self,
        model: Any,
        domain: Domain | None,
        tables: Sequence[Any],
        transform: Transform | None = None,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.model, self.method = _method(model)
        self.transform, self.args, self.kwargs = transform, tuple(args), dict(kwargs or {})
        self.plain = transform is None and not self.args and not self.kwargs
        try:
            self.schema, self.sizes = self._schema(domain, tables)
            self.width = self(self.schema.rows[:64]).shape[1]
        except InputError:
            raise
        except NotFittedError as error:
            raise InputError(f"The {type(self.model).__name__} is not fitted. Call fit.") from error
        except Exception as error:
            raise InputError(
                f"The model fails on the given rows: {str(error).strip()}\n"
                "Give rows with the columns and types that it was trained on."
            ) from error
        self._keep_to_what_it_takes()

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """(rows, outputs)."""
        data = self.schema.write(rows)
        with warnings.catch_warnings(action="ignore"):
            if boosters.library(self.model) == "xgboost" and not hasattr(self.model, "get_params"):
                names = (
                    {} if self.schema.array is None else {"feature_names": self.model.feature_names}
                )
                data = require("xgboost", extra="xgboost").DMatrix(
                    data, enable_categorical=True, **names
                )
            raw = getattr(self.model, self.method)(data, *self.args, **self.kwargs)
        scores = np.asarray(raw if self.transform is None else self.transform(raw))
        if scores.dtype.kind not in "fiub" or scores.shape[:1] != (len(rows),) or scores.ndim > 2:
            raise InputError(
                f"The model's {self.method} returns {scores.dtype} of shape {scores.shape} for "
                f"{len(rows)} rows. It must return one number, or one row of numbers, for each."
            )
        self.dtype = scores.dtype
        return scores.reshape(len(rows), -1).astype(float)

    @property
    def classes(self) -> list[Any] | None:
        """The class that each output stands for, if they do."""
        classes = getattr(self.model, "classes_", None)
        if classes is None or self.transform is not None or self.method not in _METHODS[:2]:
            return None
        return np.asarray(classes).tolist()[-self.width :]

    def index(self, output: Output) -> int:
        """Where an output is among the scores. A classifier's outputs are named by its classes."""
        known, kind = (
            self.classes or list(range(self.width)),
            "classes" if self.classes else "outputs",
        )
        if output is None and (self.width == 1 or (self.classes and self.width == 2)):
            positive = getattr(self.model, "positive_class_", None) if self.classes else None
            return known.index(positive) if positive in known else self.width - 1
        if output is None:
            raise InputError(
                f"The model has {self.width} {kind}: {known[:12]}. Say which are constrained, as "
                f"in {{{known[-1]!r}: constraints}}, or class={known[-1]} for the command."
            )
        if output not in known:
            raise InputError(
                f"{output!r} is not one of the model's {kind}. {suggest(output, known)}"
            )
        return known.index(output)

    def subject(self, output: Output) -> str:
        """An output as a verdict names it."""
        if self.classes:
            what = "probability" if self.method == "predict_proba" else "score"
            return f"the {what} of class {self.classes[self.index(output)]!r}"
        if output is not None:
            return f"output {output!r}"
        return "the prediction" if self.method == "predict" and self.plain else "the output"

    def _schema(self, domain: Domain | None, tables: Sequence[Any]) -> tuple[Schema, list[int]]:
        names, width = stored_inputs(self.model)
        if domain is not None:
            if not isinstance(domain, Domain) or domain.layout:
                raise InputError(
                    "An estimator takes a table. Give its rows as data=, and no domain."
                )
            if domain.names and names and _plain(domain.names) != _plain(names):
                raise InputError(
                    f"The domain has the columns {list(domain.names)}, and the model {names}. "
                    "Give the model's, in its order, or leave the domain out and give data=."
                )
            schema = Schema.from_domain(domain, tables[0] if tables else None)
            return schema, [len(schema.rows)]
        if not tables:
            raise InputError("Say where to check: give rows as data=, or a Domain.")
        tables = [_table(each) for each in tables]
        frames = [_selected(each, names, width) for each in tables]
        frame = pd.concat([each[frames[0].columns] for each in frames], ignore_index=True)
        array = tables[0].dtype if isinstance(tables[0], np.ndarray) else None
        if boosters.library(self.model):
            frame = frame if array is not None else boosters.with_categories(self.model, frame)
        elif names:
            array = None
        return Schema.from_frame(frame, array), [len(each) for each in frames]

    def _keep_to_what_it_takes(self) -> None:
        """A column keeps to the values in the rows if the model refuses others, as encoders do."""
        schema, random = self.schema, np.random.default_rng(0)

        def takes(positions: Iterable[int]) -> bool:
            levels = [len(c.levels) for c in schema.columns if c.levels is not None]
            rows = np.resize(schema.rows[:64], (min(max([64, *levels]), 4096), len(schema.columns)))
            for position in positions:
                rows[:, position] = schema.uniform(position, len(rows), random)
            try:
                self(rows)
            except (ValueError, LookupError, TypeError, RuntimeError):
                return False
            return True

        if schema.from_rows and not takes(range(len(schema.columns))):
            for position in range(len(schema.columns)):
                if not takes([position]):
                    schema.restrict(position)


def _method(model: Any) -> tuple[Any, str]:
    if inspect.ismethod(model) and model.__name__ in _METHODS:
        owner = model.__self__
        if getattr(getattr(owner, model.__name__, None), "__func__", None) is model.__func__:
            return owner, model.__name__
    if callable(model):
        return model, "__call__"
    if not hasattr(model, "predict"):
        raise InputError(
            f"A {type(model).__name__} has no predict method, and cannot be called. Pass a fitted "
            "estimator, a module, or a function from rows to scores."
        )
    scored = hasattr(model, "predict_proba") or hasattr(model, "classes_")
    return model, next(name for name in _METHODS[0 if scored else 2 :] if hasattr(model, name))


def stored_inputs(model: Any) -> tuple[list[str] | None, int | None]:
    """The names and the number of the columns that a model was trained on, if it tells."""
    if boosters.library(model):
        return boosters.stored_names(model)
    names = getattr(model, "feature_names_in_", None)
    placeholders = names is not None and all(n == f"Column_{k}" for k, n in enumerate(names))
    given = None if names is None or placeholders else list(names)
    return given, getattr(model, "n_features_in_", None)


def _table(data: Any) -> pd.DataFrame | np.ndarray:
    if sparse.issparse(data) or isinstance(data, str | Mapping):
        raise InputError(f"The rows are a {type(data).__name__}. Give a DataFrame or a 2-D array.")
    data = data.to_pandas() if hasattr(data, "to_pandas") else data
    data = data.detach().cpu() if hasattr(data, "detach") else data
    table = data if isinstance(data, pd.DataFrame) else np.asarray(data)
    if table.ndim != 2 or not table.size:
        raise InputError(f"The rows have shape {table.shape}. Give a table with at least one row.")
    return table.astype(object) if getattr(table, "dtype", np.dtype(int)).kind in "SU" else table


def _selected(table: Any, names: list[str] | None, width: int | None) -> pd.DataFrame:
    """The model's columns, in its order."""
    frame = pd.DataFrame(table)
    if frame.columns.has_duplicates:
        raise InputError(f"Two columns are named {frame.columns[frame.columns.duplicated()][0]!r}.")
    if names and isinstance(table, pd.DataFrame):
        labels = dict(zip(_plain(frame.columns), frame.columns, strict=True))
        labels |= {str(label): label for label in frame.columns}
        found = [labels.get(name, labels.get(_plain([name])[0])) for name in names]
        if None in found:
            name = names[found.index(None)]
            raise InputError(
                f"The model reads a column {name!r}, which the rows lack. "
                f"{suggest(name, frame.columns)}"
            )
        return frame[found]
    if width not in (None, frame.shape[1]):
        raise InputError(
            f"The model takes {width} columns, but the rows have {frame.shape[1]}. "
            "Give its columns alone, in the order that it was trained on."
        )
    return frame.set_axis(names, axis=1) if names else frame


def _plain(names: Iterable[Any]) -> list[str]:
    """Names as LightGBM stores them."""
    return [str(name).replace(" ", "_") for name in names]
