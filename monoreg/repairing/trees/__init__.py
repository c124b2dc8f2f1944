"""Mends tree ensembles by giving their leaves new values."""
