"""The name under which a model's class is stored, and the class that a stored name stands for.

A file can name only a subclass of `Assembled` that has been imported already, or `BoostedTrees`.
So loading imports nothing, and a new kind of model can be saved without being listed here.
"""

import gc
import sys
from collections.abc import Iterator

from monoreg.errors import InputError
from monoreg.models.assembled import Assembled
from monoreg.models.trees.boosted import BoostedTrees

StorableModel = Assembled | BoostedTrees


def stored_name(model_class: type) -> str:
    """The name in a file. Our classes go by their bare names, so moving a module breaks no file."""
    if model_class.__module__.startswith("monoreg."):
        return model_class.__name__
    return f"{model_class.__module__}.{model_class.__qualname__}"


def find_class(name: str) -> type[StorableModel]:
    """The class that a stored name stands for.

    Several living classes can have one name: the ONNX exporter makes a subclass under the name of
    the class that it traces, and a notebook's cell defines its class anew each time that it runs.
    The name means the one that its module holds now.
    """
    if len(_classes_named(name)) > 1:
        current = [each for each in _classes_named(name) if _is_held_by_its_module(each)]
        if len(current) == 1:
            return current[0]
        gc.collect()  # A class that nothing uses any more is listed until it has been collected.
    named = _classes_named(name)
    originals = [each for each in named if not any(base in named for base in each.__bases__)]
    if not originals:
        raise InputError(
            f"The file holds a {name}, which is not a model that monoreg knows. Loading "
            "imports nothing: if the class is yours, import it first."
        )
    if len(originals) > 1:
        raise InputError(
            f"The file holds a {name}, and {len(originals)} classes now have that name, so it is "
            "not known which one was saved. Define the class once, at the top level of a module."
        )
    return originals[0]


def _classes_named(name: str) -> list[type[StorableModel]]:
    known = dict.fromkeys([BoostedTrees, *_subclasses(BoostedTrees), *_subclasses(Assembled)])
    return [each for each in known if stored_name(each) == name]


def _subclasses(base: type[StorableModel]) -> Iterator[type[StorableModel]]:
    for child in base.__subclasses__():
        yield child
        yield from _subclasses(child)


def _is_held_by_its_module(model_class: type) -> bool:
    holder = sys.modules.get(model_class.__module__)
    for attribute in model_class.__qualname__.split("."):
        holder = getattr(holder, attribute, None)
    return holder is model_class
