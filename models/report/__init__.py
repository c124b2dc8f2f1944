"""The validation report of a fitted estimator."""
