"""Calling a user's model without changing it, and measuring its slopes."""
