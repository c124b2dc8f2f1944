"""Analyses of a traced graph over a box of inputs."""
