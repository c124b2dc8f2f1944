"""Brings the content of a model file to today's format, one format at a time.

A step changes a file's description and tensors in place. It works on those alone and imports no
model code, so that it gives the same result however the models change later.

The weights of a constrained head are the exception. A bare `state_dict` holds them too, so
`monoreg/constrained/format_2.py` converts them as they are loaded.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from monoreg.models.persistence.migrations import format_1
from monoreg.models.persistence.migrations.format_2 import columns, reference, targets
from monoreg.models.persistence.model_file import FORMAT

Step = Callable[[dict[str, Any], dict[str, Tensor]], None]

# For each earlier format, the steps that give the next one, in order.
STEPS: dict[int, list[Step]] = {
    1: [format_1.upgrade],
    2: [reference.upgrade, targets.upgrade, columns.upgrade],
}


def upgrade(file_format: int, description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Change, in place, the content of a file of that format into that of today's."""
    for number in range(file_format, FORMAT):
        for step in STEPS[number]:
            step(description, tensors)
