"""From raw columns to the numbers that a model takes."""
