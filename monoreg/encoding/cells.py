"""Moved to `monoreg.schema`."""

from monoreg.schema.cells import as_days, as_labels, as_numbers, first_cell  # noqa: F401
from monoreg.schema.levels import label_of  # noqa: F401
