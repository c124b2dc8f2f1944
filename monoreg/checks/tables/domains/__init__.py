"""Where a table model is checked: its columns, their pieces, and the points for the search."""
