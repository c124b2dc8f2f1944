"""Reads a fitted estimator as column-wise steps and final models."""
