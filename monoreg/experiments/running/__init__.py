"""Composing configs, running jobs and storing their results."""
