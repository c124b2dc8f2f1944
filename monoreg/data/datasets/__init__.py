"""Benchmark tables and image sets."""
