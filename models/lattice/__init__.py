"""Lattice networks."""
