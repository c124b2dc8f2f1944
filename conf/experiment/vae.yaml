# @package _global_
# The ranked form, on drawn scenes.
defaults:
  - override /data: scenes
  - override /model: vae
  - override /penalty: latent_rank

experiment:
  run: monoreg.experiments.studies.vae.run
  direction: maximize
  control: true  # also train with no penalty
  beta: 1.0
  pairs: 64000  # in an epoch
  held_out: 5000  # images to validate on, and as many to test on
  traversals: 1000  # of those, how many hue order is measured on

trainer:
  epochs: 1
  batch_size: 16
  lr: 2e-3
  schedule: cosine
  validate_every: 250
