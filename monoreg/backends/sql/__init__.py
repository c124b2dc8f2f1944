"""Additive models and trees as one SQL query. Importing these files needs the extra `sql`."""
