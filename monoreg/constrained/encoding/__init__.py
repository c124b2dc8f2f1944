"""How each constrained feature is encoded for the head, so that its shape is kept."""
