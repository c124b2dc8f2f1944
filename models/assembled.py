"""The base of the models that monoreg ships."""

from typing import Any

from torch import nn


class Assembled(nn.Module):
    """A model that remembers the arguments it was built with, so that it can be saved.

    `type(model)(**model.architecture)` gives a model that accepts `model.state_dict()`.
    Arguments are JSON values, `Constraints`, a `Domain`, or other models that can be saved.

    >>> class Line(Assembled):
    ...     def __init__(self, inputs):
    ...         super().__init__(inputs=inputs)
    ...         self.layer = nn.Linear(inputs, 1)
    >>> Line(3).architecture
    {'inputs': 3}
    """

    def __init__(self, **architecture: Any) -> None:
        super().__init__()
        self.architecture = architecture
