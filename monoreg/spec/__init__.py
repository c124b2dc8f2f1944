"""What must hold, and where."""
