"""Figures and explanations of a fitted estimator."""
