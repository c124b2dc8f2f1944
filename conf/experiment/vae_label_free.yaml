# @package _global_
# The form of Monteiro et al., which reads no labels, on drawn scenes.
defaults:
  - vae
  - override /penalty: latent

experiment:
  beta: 4.0
  pairs: 24000
  restarts: 2  # the one with the lowest reconstruction error on validation pairs is kept
