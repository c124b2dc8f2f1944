"""Moved to `monoreg.schema`."""

from monoreg.schema.levels import positions  # noqa: F401
