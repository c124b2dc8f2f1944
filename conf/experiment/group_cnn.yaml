# @package _global_
defaults:
  - override /data: mnist_or_digits
  - override /model: cnn
  - override /penalty: group

experiment:
  run: monoreg.experiments.studies.group_cnn.run
  direction: maximize
  control: true  # also train with no penalty
  augment: false  # shift and mirror the training images
  radii: [0.05, 0.3]  # the most that PGD, and the noise beside it, may move a pixel
  attack_steps: 20
  attacked: 1000  # test images that the detector is scored on

trainer:
  epochs: 4
  min_steps: 1000
  batch_size: 64
  lr: 5e-3
  weight_decay: 0.3
  schedule: cosine
