"""The default model for tables: free networks that steer monotone heads, trained as one batch."""
