"""Opens other libraries' model files. None of these formats can hold code."""
