"""How the kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba
from numpy.typing import NDArray

Array = NDArray[Any]

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_INTERNAL: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


def _cached(*fastmath: str, types: str | None = None) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        try:
            return numba.njit(types, cache=True, fastmath=set(fastmath), **_OPTIONS)(function)
        except RuntimeError:  # No folder for the cache is writable.
            return numba.njit(types, fastmath=set(fastmath), **_OPTIONS)(function)

    return decorate


kernel = _cached("contract")
helper = numba.njit(fastmath={"contract"}, forceinline=True, **_INTERNAL)
# For a function that kernels call from many places, where inlining would slow the compiler.
subroutine = numba.njit(fastmath={"contract", "reassoc"}, **_INTERNAL)
# Sums across the batch vectorise only if they may be reordered.
summing_kernel = _cached("contract", "reassoc", "nsz")


def subroutine_for(types: str) -> Callable[[Any], Any]:
    """A `subroutine` that is compiled once, for these types, and not for each layout."""
    return _cached("contract", types=types)
