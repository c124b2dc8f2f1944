"""ONNX graphs that take a table."""
