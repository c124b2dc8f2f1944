"""One prover for each kind of final model: linear, trees or a network."""
