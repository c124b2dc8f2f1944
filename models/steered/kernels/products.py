"""Products of small matrices inside a kernel.

A BLAS call spends much of its time on copying matrices this small, and brings threads of its own.
numba does not keep a tile of sums in vector registers by itself, so `_tile` says so to LLVM.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from monoreg.layers.kernels.jit import Array, helper, subroutine, subroutine_for

PADDING = 16  # The rows of a product are a multiple of this long, which is one cache line.

_GIVEN_CPU = getattr(config, "CPU_FEATURES", None)  # by numba's environment variables
_CPU = get_host_cpu_features() if _GIVEN_CPU is None else _GIVEN_CPU
# The numbers in a vector register, and the vectors in a row of a tile that fits the registers.
_LANES, _MOST_VECTORS = (16, 4) if "+avx512f" in _CPU else (8, 2)
_TILE_ROWS = 6


def _tile(rows: int) -> Any:
    """A function that adds `a @ b` to `rows` rows of `out`, over some vectors of columns."""
    vector = ir.VectorType(ir.FloatType(), _LANES)
    zeros = ir.Constant(ir.VectorType(ir.IntType(32), _LANES), None)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kinds, (row, column, vectors) = signature.args[:3], arguments[3:]
        arrays = [
            (kind, context.make_array(kind)(context, builder, value))
            for kind, value in zip(kinds, arguments, strict=False)
        ]

        def address(matrix: int, i: Any, j: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, *arrays[matrix], [i, j])

        def vector_at(matrix: int, i: Any, position: int) -> Any:
            start = builder.gep(address(matrix, i, column), [column.type(position * _LANES)])
            return builder.bitcast(start, vector.as_pointer())

        own_rows = [builder.add(row, row.type(i)) for i in range(rows)]
        inner = builder.extract_value(arrays[1][1].shape, 1)
        for count in range(1, _MOST_VECTORS + 1):
            with builder.if_then(builder.icmp_signed("==", vectors, vectors.type(count))):
                cells = [vector_at(0, i, j) for i in own_rows for j in range(count)]
                sums = [cgutils.alloca_once_value(builder, builder.load(c, align=4)) for c in cells]
                with cgutils.for_range(builder, inner) as loop:
                    of_b = [
                        builder.load(vector_at(2, loop.index, j), align=4) for j in range(count)
                    ]
                    for place, i in enumerate(own_rows):
                        number = builder.load(address(1, i, loop.index))
                        first = builder.insert_element(vector(None), number, row.type(0))
                        of_a = builder.shuffle_vector(first, first, zeros)
                        for total, factor in zip(sums[place * count :], of_b, strict=False):
                            term = builder.fmul(of_a, factor, flags=["contract"])
                            added = builder.fadd(builder.load(total), term, flags=["contract"])
                            builder.store(added, total)
                for cell, total in zip(cells, sums, strict=True):
                    builder.store(builder.load(total), cell, align=4)

    def declare(_: Any, out: Any, a: Any, b: Any, row: Any, column: Any, vectors: Any) -> Any:
        return types.void(out, a, b, types.intp, types.intp, types.intp), generate

    return intrinsic(declare)


_add_to_rows, _add_to_row = _tile(_TILE_ROWS), _tile(1)


@subroutine_for("void(float32[:, :], float32[:, :], float32[:, :])")
def add_product(out: Array, a: Array, b: Array) -> None:
    """`out += a @ b`. The rows of `out` and `b` are contiguous, and a multiple of `PADDING` long.

    Only the first `len(out)` rows of `a` are read, and one row of `b` for each column of `a`.
    """
    rows, columns = out.shape
    in_tiles = rows - rows % _TILE_ROWS
    for column in range(0, columns, _LANES * _MOST_VECTORS):
        vectors = min((columns - column) // _LANES, _MOST_VECTORS)
        for row in range(0, in_tiles, _TILE_ROWS):
            _add_to_rows(out, a, b, row, column, vectors)
        for row in range(in_tiles, rows):
            _add_to_row(out, a, b, row, column, vectors)


@subroutine_for("float32[:, ::1](intp, intp)")
def padded_zeros(rows: int, columns: int) -> Array:
    """A matrix for `add_product`. It starts on a cache line, so that no vector lies across two."""
    columns += -columns % PADDING
    memory = np.zeros(rows * columns + PADDING, np.float32)
    start = -(np.intp(memory.ctypes.data) // memory.itemsize) % PADDING
    return memory[start : start + rows * columns].reshape(rows, columns)


@subroutine
def transpose(out: Array, x: Array) -> None:
    """Write `x.T` into the start of each row of `out`."""
    in_fours = len(x) - len(x) % 4
    for j in range(0, in_fours, 4):
        a, b, c, d = x[j], x[j + 1], x[j + 2], x[j + 3]
        for i in range(len(out)):
            out[i, j], out[i, j + 1], out[i, j + 2], out[i, j + 3] = a[i], b[i], c[i], d[i]
    for j in range(in_fours, len(x)):
        for i in range(len(out)):
            out[i, j] = x[j, i]


@helper
def fill_with_zeros(x: Array) -> None:
    for i in range(x.size):
        x.flat[i] = 0
