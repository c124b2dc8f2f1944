# @package _global_
# The estimators' default model, with the training settings that it brings.
defaults:
  - override /model: steered
  - override /penalty: none

trainer:
  epochs: auto
  batch_size: auto
  lr: auto
  weight_decay: auto
  schedule: cosine
  average: 0.95
  min_steps: 0
  patience: auto
