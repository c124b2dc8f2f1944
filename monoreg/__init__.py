"""Monotone models in PyTorch: penalise any module, then refute it or prove it.

The names are imported at the first use of one, so that `monoreg --help` does not wait for torch.
"""

import importlib
import importlib.util
import sys
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# With torch already loaded there is little to save, and `torch.load` must know our classes.
if TYPE_CHECKING or "torch" in sys.modules:
    from monoreg.public import *  # noqa: F403
    from monoreg.public import __all__ as __all__
else:

    def __getattr__(name: str) -> Any:
        if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}"):
            return importlib.import_module(f"{__name__}.{name}")
        public = importlib.import_module("monoreg.public")
        if name != "__all__" and name not in public.__all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(public, name)

    def __dir__() -> list[str]:
        return [*globals(), *__getattr__("__all__")]
