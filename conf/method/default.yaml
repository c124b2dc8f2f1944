# @package _global_
# The estimators' default model, with the training settings that it brings.
defaults:
  - override /model: steered
  - override /penalty: none

trainer:
  epochs: 400
  batch_size: 128
  lr: 0.02
  weight_decay: 0.2
  schedule: cosine
  average: 0.95
  min_steps: 0
  patience: 6
