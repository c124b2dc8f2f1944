"""Runs and their reports: with `cli`, the only package that imports Hydra or wandb."""

from monoreg.moved import moved_modules

__getattr__ = moved_modules(__name__)
