# @package _global_
# The six layers of You et al. (2017), with keypoints at quantiles.
defaults:
  - dln
  - override /model: dln

trainer:
  epochs: 20
  batch_size: 256
  lr: 5e-3
