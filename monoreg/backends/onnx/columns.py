"""From a graph's raw inputs to the columns' codes, as `Column.read` does it in Python."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from onnx import ValueInfoProto, helper

from monoreg.backends.onnx.graph import DOUBLE, INT64, ML_DOMAIN, STRING, GraphBuilder
from monoreg.backends.special_codes import rounded_special_codes
from monoreg.schema.column import Column
from monoreg.schema.levels import BLANKS

_NOT_FOUND = -1.0  # the code of a text that stands for no level


def column_input(column: Column, position: int) -> ValueInfoProto:
    """The input (rows,) of one raw column: strings if it has levels, and otherwise float64."""
    name = column.name or f"column {position}"  # ONNX takes an empty name for no input at all.
    return helper.make_tensor_value_info(name, STRING if column.has_levels else DOUBLE, ["rows"])


def read_column(graph: GraphBuilder, column: Column, cells: str) -> tuple[str, str | None]:
    """The codes (rows,) of a column's input, and the mask of the cells that Python refuses."""
    if not column.has_levels:
        return _number_codes(graph, column, cells), None
    codes = _level_codes(graph, column, cells)
    is_unknown = graph.add("Equal", codes, graph.constant(_NOT_FOUND))
    codes = graph.add("Where", is_unknown, graph.constant(math.nan), codes)
    return codes, is_unknown if column.is_ordered else None


def as_exported(column: Column) -> Column:
    """The column as the graph reads it, with each special code also as float32 rounds it."""
    return replace(column, special=(*column.special, *rounded_special_codes(column)))


def _number_codes(graph: GraphBuilder, column: Column, cells: str) -> str:
    for rounded, code in rounded_special_codes(column).items():
        is_special = graph.add("Equal", cells, graph.constant(rounded))
        cells = graph.add("Where", is_special, graph.constant(float(code)), cells)
    return cells


def _level_codes(graph: GraphBuilder, column: Column, cells: str) -> str:
    """The three steps of `Spellings.find`. The last two run only if the first misses a cell."""
    exact = {"": math.nan, **column.spellings.exact}
    as_written = _look_up(graph, exact, cells)

    def with_other_spellings(branch: GraphBuilder) -> str:
        squeezed = cells
        for blank in BLANKS:
            squeezed = _without(branch, blank, squeezed)
        codes = _or_else(branch, as_written, _look_up(branch, exact, squeezed))
        if not column.spellings.lowered:
            return codes
        # The "C" locale lowers A to Z and nothing else, and every machine has it.
        lowered = branch.add("StringNormalizer", squeezed, case_change_action="LOWER", locale="C")
        return _or_else(branch, codes, _look_up(branch, column.spellings.lowered, lowered))

    is_missed = graph.add("Equal", as_written, graph.constant(_NOT_FOUND))
    misses = graph.add("ReduceSum", graph.add("Cast", is_missed, to=INT64), keepdims=0)
    any_missed = graph.add("Greater", misses, graph.integers(0))
    return graph.add_if(any_missed, with_other_spellings, otherwise=as_written)


def _look_up(graph: GraphBuilder, table: Mapping[str, float], texts: str) -> str:
    codes = graph.add(
        "LabelEncoder",
        texts,
        domain=ML_DOMAIN,
        keys_strings=list(table),
        values_floats=[float(code) for code in table.values()],
        default_float=_NOT_FOUND,
    )
    return graph.add("Cast", codes, to=DOUBLE)


def _or_else(graph: GraphBuilder, codes: str, other_codes: str) -> str:
    is_missed = graph.add("Equal", codes, graph.constant(_NOT_FOUND))
    return graph.add("Where", is_missed, other_codes, codes)


def _without(graph: GraphBuilder, character: str, texts: str) -> str:
    """The texts less one character. ONNX cannot replace, so they are split at it and joined."""
    pieces, _ = graph.add_with_outputs(2, "StringSplit", texts, delimiter=character)
    piece_count = graph.add("Gather", graph.add("Shape", pieces), graph.integers(1))
    empty = graph.add("Expand", graph.constant(np.array("", object)), graph.add("Shape", texts))

    def with_next_piece(body: GraphBuilder, index: str, joined: str) -> str:
        return body.add("StringConcat", joined, body.add("Gather", pieces, index, axis=1))

    # This must be a Loop. Under a Scan, onnxruntime's StringConcat repeats earlier pieces.
    return graph.add_fold(piece_count, empty, with_next_piece)
