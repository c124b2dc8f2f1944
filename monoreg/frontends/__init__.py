"""Describes fitted models and model files as a `TableModel`, with one frontend for each kind."""
