# @package _global_
defaults:
  - override /model: kronecker
  - override /penalty: none
