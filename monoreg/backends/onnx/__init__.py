"""A `TableModel` or a module as an ONNX graph. Importing these files needs the extra `onnx`."""
