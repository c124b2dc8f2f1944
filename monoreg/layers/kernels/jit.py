"""How the kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba
from numpy.typing import NDArray

Array = NDArray[Any]

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINED: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "forceinline": True}


def _cached(*fastmath: str) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        try:
            return numba.njit(function, cache=True, fastmath=set(fastmath), **_OPTIONS)
        except RuntimeError:  # No folder for the cache is writable.
            return numba.njit(function, fastmath=set(fastmath), **_OPTIONS)

    return decorate


kernel = _cached("contract")
helper = numba.njit(fastmath={"contract"}, **_INLINED)
# For a function that kernels call from many places, where inlining would slow the compiler.
subroutine = numba.njit(fastmath={"contract", "reassoc"}, no_cpython_wrapper=True, **_OPTIONS)
# Sums across the batch vectorise only if they may be reordered.
summing_kernel = _cached("contract", "reassoc", "nsz")
