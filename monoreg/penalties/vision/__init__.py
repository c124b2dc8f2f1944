"""Penalties for VAE latents and for group-monotonic CNNs."""
