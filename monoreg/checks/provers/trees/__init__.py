"""Exact decisions for sums of decision trees."""
