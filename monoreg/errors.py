"""The error for bad input, and help with its messages."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """Bad input. The message names the cause and the fix.

    >>> from monoreg import Constraints, InputError
    >>> try:
    ...     Constraints(increasing=["age"], decreasing=["age"])
    ... except InputError as error:
    ...     print(error)
    Feature 'age' is both increasing and decreasing...
    """


def require(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs the package {error.name}, which is not installed. "
            f"In a clone of monoreg, run: pip install '.[{extra}]'"
        ) from error


def suggest(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or else the first few."""
    names = {str(each).casefold(): str(each) for each in known}
    if near := difflib.get_close_matches(str(name).casefold(), names, n=1):
        return f"Did you mean {names[near[0]]!r}?"
    shown = ", ".join(map(repr, list(names.values())[:12]))
    return f"Choose from {shown}{', ...' if len(names) > 12 else ''}."
