"""The steps from format 2 to format 3, one for each part of the file that changed."""
