"""Tables and reports of stored runs."""
