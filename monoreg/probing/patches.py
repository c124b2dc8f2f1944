"""The one test for whether an object still runs the code that its library ships.

A proof that takes a class at its word, such as "a `Calibrator` keeps its signs" or "a `Ridge` is
linear", is void once a subclass, a hook or a replaced method has changed what the class does.
"""

import functools
import inspect
import sys
from collections.abc import Collection, Iterator

from torch import nn

from monoreg import torch_private

OUR_LIBRARIES = ("monoreg", "torch")


def find_patch(
    instance: object,
    libraries: Collection[str] = OUR_LIBRARIES,
    methods: Collection[str] | None = None,
) -> str | None:
    """A clause that names the first change to `instance`'s code, or None if there is none.

    Args:
        libraries: the top-level packages whose code is trusted, beside the standard library.
        methods: the only methods that matter. A subclass that leaves them alone then passes. By
            default all matter, and so does every class that `instance` inherits from.

    A module's forward hooks count as changes. Its children are not looked at.

    >>> layer = nn.Linear(1, 1)
    >>> find_patch(layer) is None
    True
    >>> layer.forward = lambda x: -x
    >>> find_patch(layer)
    'Linear.forward has been replaced'
    """
    kind = type(instance)
    if isinstance(instance, nn.Module) and (hook := find_forward_hook(instance)):
        return hook
    if methods is None:
        classes = [each for each in kind.__mro__ if each not in nn.Module.__mro__]
        for each in classes:
            if not _is_trusted(each.__module__, libraries):
                return f"{each.__name__} is not a class of {' or '.join(libraries)}"
        members = [item for each in classes for item in vars(each).items()]
        replaceable: Collection[str] = getattr(instance, "__dict__", {})
    else:
        members = [(name, inspect.getattr_static(kind, name, None)) for name in methods]
        replaceable = [name for name in methods if name in getattr(instance, "__dict__", {})]
    for name in replaceable:
        if methods is not None or _is_method(inspect.getattr_static(kind, name, None)):
            return f"{kind.__name__}.{name} has been replaced"
    for name, member in members:
        if not all(_is_trusted(home, libraries) for home in _homes(member)):
            return f"{kind.__name__}.{name} has been replaced"
    return None


def find_forward_hook(module: nn.Module, name: str | None = None) -> str | None:
    """A clause that names a hook which runs when `module` is called, or None.

    The hooks of `torch.nn.utils`, as for pruning, only rebuild a weight, and those of
    `torch.export` only check the input. They do not count.
    """
    if torch_private.has_global_forward_hooks():
        return "a global forward hook is installed"
    for hook in (*torch_private.forward_pre_hooks(module), *torch_private.forward_hooks(module)):
        is_of_export = list(_homes(hook))[:1] == [torch_private.EXPORT_MODULE]
        if not (is_of_export or type(hook).__module__.startswith("torch.nn.utils.")):
            return f"{name or type(module).__name__} has a forward hook"
    return None


def _is_method(member: object) -> bool:
    """A `cached_property` is no method, although it stores its value under its own name."""
    if isinstance(member, functools.cached_property):
        return False
    return callable(member) or inspect.isroutine(member)


def _homes(member: object) -> Iterator[str]:
    """The modules in which the code of a class's member was written.

    `functools.wraps` copies `__module__` from the function that it replaces, but not `__globals__`.
    """
    if isinstance(member, staticmethod | classmethod):
        yield from _homes(member.__func__)
    elif isinstance(member, property):
        yield from _homes(member.fget)
    elif isinstance(member, functools.partial | functools.partialmethod):
        yield from _homes(member.func)
    elif inspect.isfunction(member):
        yield member.__globals__.get("__name__", "")
        yield from _homes(getattr(member, "__wrapped__", None))
    elif callable(member) and not isinstance(member, type):
        yield type(member).__module__


def _is_trusted(module_name: str, libraries: Collection[str]) -> bool:
    package = module_name.partition(".")[0]
    is_standard = package in sys.stdlib_module_names and package != "unittest"  # Mocks live there.
    return is_standard or package in libraries
