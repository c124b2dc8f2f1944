"""Writes a `TableModel` in a form that runs without monoreg."""
