# @package _global_
defaults:
  - override /model: constrained
  - override /penalty: none
