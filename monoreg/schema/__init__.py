"""What each raw column of a table holds. Files, DataFrames and models all yield a `Schema`."""
