"""From a file of any format to a header and chunks of cells."""
