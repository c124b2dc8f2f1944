"""A free network that steers a head of a guaranteed shape."""
