"""Keeps boosters from starting OpenMP threads where that can crash the process."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from monoreg.frontends.registry import Model, library_of


def must_use_one_thread() -> bool:
    """On macOS, a booster's OpenMP runtime and torch's crash each other (pytorch#191933)."""
    return sys.platform == "darwin"


@contextmanager
def safe_threads(model: Model) -> Iterator[None]:
    """Where it is needed, runs each booster in a model on one thread, and then restores it."""
    with ExitStack() as restoring:
        for each in _estimators_in(model, set()) if must_use_one_thread() else ():
            restoring.enter_context(library_of(each).on_one_thread(each))
        yield


def _estimators_in(holder: object, seen: set[int]) -> Iterator[Model]:
    """The holder, and the steps and fitted members inside it, if they can predict."""
    if id(holder) in seen:
        return
    seen.add(id(holder))
    if isinstance(holder, list | tuple):
        inside = list(holder)
    elif hasattr(holder, "predict") or hasattr(holder, "calibrators"):
        yield holder
        inside = list(getattr(holder, "__dict__", {}).values())
    else:
        inside = []
    for each in inside:
        yield from _estimators_in(each, seen)
