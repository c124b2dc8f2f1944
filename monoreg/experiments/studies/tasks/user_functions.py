"""Calling the user's loss or metric with an output of the shape that it was written for.

With targets of shape (rows,), one function subtracts them from the output, and another from
`output[:, 0]`. Given the other's shape, the first would silently compare every row with every
other. So the shape is settled once, on a few rows.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from monoreg.errors import InputError

_TRIAL_ROWS = 37  # A prime that is unlikely to be the size of any other axis.


class UserFunction:
    """`function(output, y)` as a function of (rows, outputs), with a mean for its result.

    Args:
        what: The function as a message names it.
        y: Targets to try it on.

    Attributes:
        takes_trial: Whether it worked on those few rows. A metric may need a whole split.
    """

    def __init__(
        self, what: str, function: Callable[[Tensor, Tensor], Any], outputs: int, y: Tensor
    ) -> None:
        self.what, self.function = what, function
        shapes = [tuple(y.shape[1:]), (outputs,)] if y[0].numel() == outputs else [(outputs,)]
        # Rows from the least target to the greatest, so that a loss of classes meets the last.
        order = y.reshape(len(y), -1)[:, 0].double().argsort()
        trial_y = y[order[torch.linspace(0, len(y) - 1, _TRIAL_ROWS).long()]]
        trial_output = torch.linspace(0.1, 0.9, _TRIAL_ROWS * outputs)
        crosses_rows = {}
        for shape in shapes:
            with suppress(Exception):  # A real call says what is wrong.
                output = trial_output.view(_TRIAL_ROWS, *shape)
                crosses_rows[shape] = _crosses_rows(function, output, trial_y)
        self.takes_trial = bool(crosses_rows)
        # A ranking loss crosses rows in either shape, and gets the first.
        self.row_shape = min(crosses_rows, key=crosses_rows.__getitem__, default=shapes[0])

    def __call__(self, output: Tensor, y: Tensor) -> Tensor:
        output = output.reshape(len(output), *self.row_shape)
        try:
            value = torch.as_tensor(self.function(output, y))
        except Exception as error:
            raise InputError(
                f"{self.what} fails on an output of shape {tuple(output.shape)} and y of shape "
                f"{tuple(y.shape)}: {type(error).__name__}: {error}. It must take (output, y). If "
                "it needs another number of outputs, give Splits(outputs=...)."
            ) from error
        return value.mean() if value.is_floating_point() else value.float().mean()


def _crosses_rows(function: Callable[[Tensor, Tensor], Any], output: Tensor, y: Tensor) -> bool:
    with warnings.catch_warnings(record=True, action="always") as said:
        with _WatchForCrossedRows() as watch:
            function(output, y)
        # torch's own losses broadcast out of the watch's sight, and warn of it.
        return watch.seen or any("broadcasting" in str(each.message) for each in said)


class _WatchForCrossedRows(TorchFunctionMode):
    """Notes whether any tensor gets two axes of rows."""

    seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result.shape.count(_TRIAL_ROWS) > 1:
            self.seen = True
        return result
