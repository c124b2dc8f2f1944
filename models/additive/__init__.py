"""A model that is its own table: a sum of one term for each column, and a few for pairs."""
