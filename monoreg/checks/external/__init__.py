"""Replaced by `monoreg.checks.tables`."""

from monoreg.checks.tables import is_table_model as is_external

__all__ = ["is_external"]
