# @package _global_
# A deep lattice network sized to the data, with the training settings that it brings.
defaults:
  - override /model: auto_dln
  - override /penalty: none

trainer:
  epochs: auto
  batch_size: auto
  lr: auto
  schedule: cosine
  average: 0.97
  min_steps: 300
  max_steps: 3000
  patience: 5
