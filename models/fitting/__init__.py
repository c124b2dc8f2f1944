"""What every model shares in a fit: the objective, the learner and the fitted model."""
