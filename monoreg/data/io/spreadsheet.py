"""Moved to `writing`."""

from monoreg.data.io.writing import write_table as write_csv  # noqa: F401
