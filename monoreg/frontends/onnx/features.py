"""Follows an ONNX graph from its inputs for as long as each entry depends on one column alone."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from monoreg.frontends.onnx.graph import OneRowGraph
from monoreg.ir.features import ColumnFact, Cut, DescribedFeature, FeatureForm, Features, opaque
from monoreg.schema.column import Column

# An entry of a tensor: a function of the raw columns, or None if it is a constant.
TensorEntry = DescribedFeature | None

_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Neg", "Scaler")
_MONOTONE = ("Clip", "Exp", "Tanh", "Sigmoid", "Relu", "Softplus", "Max", "Min", "Floor", "Ceil")
_FROM_ZERO = ("Log", "Sqrt", "Abs", "Sign", "Reciprocal")  # Monotone on each side of 0.
_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_LOGICAL = ("And", "Or", "Xor", "Not")
_LOOKUPS = ("OneHotEncoder", "LabelEncoder", "CategoryMapper")
_OTHERS = ("Where", "Cast", "IsNaN", "Imputer", "Binarizer")
_ELEMENTWISE = (*_ARITHMETIC, *_MONOTONE, *_FROM_ZERO, *_COMPARISONS, *_LOGICAL, *_OTHERS)
_INT64 = 7  # ONNX's number for the type.
_CATEGORY_LISTS = ("cats_int64s", "cats_strings", "keys_int64s", "keys_floats", "keys_strings")


class Entries:
    """What each entry of each tensor is, as a function of the raw columns."""

    def __init__(self, graph: OneRowGraph, given: Features) -> None:
        self.graph, self.given, self.facts = graph, given, list(given.facts)
        self._entries: dict[str, list[TensorEntry]] = {}
        self._tensor = cache(lambda name: self.features([name]))
        columns = iter([self._input(position) for position in range(len(given))])
        for each, width in zip(graph.model.inputs, graph.model.widths, strict=True):
            self._entries[each.name] = [next(columns) for _ in range(width)]
        for name in graph.producer:
            if name in graph.variable:
                self._entries[name] = self._follow(name)

    def __getitem__(self, name: str) -> Sequence[TensorEntry]:
        return self._entries.get(name) or [None] * self.graph.size(name)

    def are_by_column(self, name: str) -> bool:
        """Whether a tensor can serve as features, each a known function of one column."""
        is_known = all(each is None or each.column is not None for each in self[name])
        return is_known and self.graph.row_axis(name) is not None

    def features(self, names: Sequence[str]) -> Features:
        """The entries of some tensors, side by side."""
        constant = DescribedFeature(frozenset([0]), FeatureForm.CONSTANT)
        described = [entry or constant for name in names for entry in self[name]]
        given, graph = self.given, self.graph
        return Features(
            described,
            lambda rows: graph.matrix(names, given.compute(rows)),
            None,
            tuple(self.facts),
        )

    def _input(self, position: int) -> DescribedFeature:
        feature, model = self.given[position], self.graph.model
        if feature.is_raw and (stated := model.stated_column(position)) is not None:
            self.facts.append(_as_stated(stated, min(feature.columns)))
        if model.dtypes[position].kind != "O":
            return feature
        return replace(feature.after(FeatureForm.ARBITRARY, "a text input"), is_raw=feature.is_raw)

    def _follow(self, name: str) -> list[TensorEntry]:
        graph, operation = self.graph, self.graph.operation(name)
        node, step = graph.producer[name], graph.describe(name)
        read = {each for source in graph.sources(node) for each in self[source] if each}
        if any(each.form != FeatureForm.OPAQUE for each in read):
            if moved := graph.rearrangement(name):
                sources, index = moved
                entries = [each for source in sources for each in self[source]]
                return [entries[k] for k in index]
            if operation in _ELEMENTWISE:
                return self._elementwise(name)
            if operation in _LOOKUPS or self._is_table_lookup(name):
                return self._looked_up(name)
        unknown = opaque(read or self.given.described, step)
        # The operations on a text input, whatever they are, give something for each level.
        if (
            operation
            and len(unknown.columns) == 1
            and {f.form for f in read} == {FeatureForm.ARBITRARY}
        ):
            unknown = replace(unknown, form=FeatureForm.ARBITRARY)
        return [unknown] * graph.size(name)

    def _is_table_lookup(self, name: str) -> bool:
        """Whether a node takes rows of a constant table, at places that depend on the row."""
        graph = self.graph
        if graph.operation(name) not in ("Gather", "GatherND"):
            return False
        table, places = graph.producer[name].input
        one_index = graph.operation(name) == "Gather" or graph.value[places].shape[-1] == 1
        options = graph.attributes(name).values()
        return table not in graph.variable and one_index and not any(options)

    def _looked_up(self, name: str) -> list[TensorEntry]:
        """Each entry of the source gives the same number of entries in a row."""
        graph, step = self.graph, self.graph.describe(name)
        (source,), attributes = graph.sources(graph.producer[name]), graph.attributes(name)
        listed = [each for key in _CATEGORY_LISTS for each in attributes.get(key, ())]
        known = [each.decode() if isinstance(each, bytes) else each for each in listed]
        entries: list[TensorEntry] = []
        for index, entry in enumerate(self[source]):
            if entry and known and graph.row_axis(source) is not None:
                entry, facts = self._tensor(source).as_categories(index, known, step)
                self.facts += facts
            elif entry:
                entry = entry.after(FeatureForm.ARBITRARY, step)
            entries += [entry] * (graph.size(name) // graph.size(source))
        return entries

    def _elementwise(self, name: str) -> list[TensorEntry]:
        graph = self.graph
        operands = [each for each in graph.producer[name].input if each]
        places = np.column_stack([graph.broadcast(each, name) for each in operands])
        rule = _Rule(self, name, operands)
        return [rule.entry(indices) for indices in places.tolist()]

    def cut(self, name: str, index: int, thresholds: Sequence[float]) -> Cut | None:
        """A cut on an entry of a tensor. None if its values cannot be had for a batch."""
        is_readable = self.graph.row_axis(name) is not None
        return self._tensor(name).cut_at(index, thresholds) if is_readable else None


class _Rule:
    """What one elementwise node makes of the entries that it reads."""

    def __init__(self, entries: Entries, name: str, operands: list[str]) -> None:
        graph = entries.graph
        self.entries, self.operands, self.step = entries, operands, graph.describe(name)
        self.operation, self.attributes = graph.operation(name), graph.attributes(name)
        self.read = [entries[each] for each in operands]
        self.values = [np.ravel(graph.value[each]) for each in operands]
        self.kind = graph.value[name].dtype.kind

    def entry(self, indices: list[int]) -> TensorEntry:
        """The entry that reads the operands at `indices`."""
        read = [entries[k] for entries, k in zip(self.read, indices, strict=True)]
        values = [each[k] for each, k in zip(self.values, indices, strict=True)]
        if self.operation == "Where" and read[0] is None:
            return read[1] if values[0] else read[2]
        variable = [each for each in read if each is not None]
        if not variable:
            return None
        if len(frozenset().union(*(each.columns for each in variable))) > 1:
            return opaque(variable, self.step)
        if len(variable) > 1 or self.operation == "Where":
            return self._of_several(read, variable)
        place = read.index(variable[0])
        constants = [value for value, each in zip(values, read, strict=True) if each is None]
        form, thresholds = self._form(place, constants)
        if self.operation == "Cast" and form == FeatureForm.AFFINE:
            return variable[0]
        if variable[0].form > FeatureForm.MONOTONE or not np.isfinite(thresholds).any():
            result = variable[0].after(form, self.step)
        else:
            cut = self.entries.cut(self.operands[place], indices[place], thresholds)
            result = variable[0].after(form if cut else FeatureForm.ARBITRARY, self.step, cut)
        return replace(result, is_raw=variable[0].is_raw) if self.operation == "Imputer" else result

    def _form(self, place: int, constants: list[float]) -> tuple[FeatureForm, Sequence[float]]:
        """The form of the operation in its one variable operand, and where that is broken."""
        operation, given = self.operation, self.attributes
        if self.values[place].dtype.kind == "O" or operation in _LOGICAL:
            return FeatureForm.ARBITRARY, ()
        if operation in _COMPARISONS:
            return FeatureForm.CONSTANT, constants
        if operation == "IsNaN":
            return FeatureForm.CONSTANT, ()
        if operation == "Binarizer":
            return FeatureForm.CONSTANT, [given.get("threshold", 0.0)]
        if operation == "Imputer":
            is_float = self.kind == "f"
            return FeatureForm.AFFINE, [
                given.get("replaced_value_" + ("float" if is_float else "int64"), 0)
            ]
        if operation == "Cast" and self.values[place].dtype.kind in "iub" and given["to"] == _INT64:
            return FeatureForm.AFFINE, ()
        if self.kind != "f":  # Whole numbers can overflow.
            return FeatureForm.ARBITRARY, ()
        if operation in _FROM_ZERO or (operation == "Div" and place == 1):
            return FeatureForm.MONOTONE, [0.0]
        if (operation in _MONOTONE and place == 0) or operation in ("Max", "Min"):
            return FeatureForm.MONOTONE, ()
        return (FeatureForm.ARBITRARY if operation == "Clip" else FeatureForm.AFFINE), ()

    def _of_several(
        self, read: list[TensorEntry], variable: list[DescribedFeature]
    ) -> DescribedFeature:
        """An entry from several functions of the same column."""
        forms = [each.form for each in variable]
        if max(forms) >= FeatureForm.SUM:
            return opaque(variable, self.step)
        moving = sum(form != FeatureForm.CONSTANT for form in forms)
        if self.operation == "Where":
            assert read[0] is not None
            keeps_form = read[0].form == FeatureForm.CONSTANT
        elif self.operation in ("Add", "Sub") and self.kind == "f":
            keeps_form = moving <= 1 or max(forms) == FeatureForm.AFFINE
        else:
            keeps_form = moving <= (1 if self.operation == "Mul" and self.kind == "f" else 0)
        if not keeps_form or max(forms) > FeatureForm.MONOTONE:
            return DescribedFeature(variable[0].columns, FeatureForm.ARBITRARY, step=self.step)
        cuts = dict.fromkeys(cut for each in variable for cut in each.cuts)
        return DescribedFeature(variable[0].columns, max(forms), tuple(cuts))


def _as_stated(column: Column, position: int) -> ColumnFact:
    if column.has_levels:
        return ColumnFact(position, special=column.levels[int(column.high) + 1 :])
    return ColumnFact(position, special=column.special)
