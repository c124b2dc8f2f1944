"""The engine for torch modules and for functions of points: `auditing` and `rates`."""
