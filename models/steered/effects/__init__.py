"""The random effects of the default model: the module that holds them, and their selection."""
