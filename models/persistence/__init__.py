"""Model files and ONNX export."""
