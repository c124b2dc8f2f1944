"""Runs and their reports: with `cli`, the only package that imports Hydra or wandb."""
