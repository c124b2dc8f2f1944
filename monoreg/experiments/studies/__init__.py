"""The experiments: on tables, on VAE latents and on group-monotonic CNNs."""
