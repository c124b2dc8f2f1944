"""Mends a model that the audit refutes, and proves the result."""
