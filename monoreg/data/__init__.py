"""Tables, the files that hold them, and benchmark data sets."""
