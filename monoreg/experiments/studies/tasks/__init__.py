"""The supervised study on a task of the user's own: `Splits`, and a backbone."""
