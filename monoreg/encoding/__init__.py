"""From the codes of a `Schema` to a network's inputs, keeping every constraint."""
