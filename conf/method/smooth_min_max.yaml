# @package _global_
defaults:
  - override /model: smooth_min_max
  - override /penalty: none
