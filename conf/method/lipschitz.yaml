# @package _global_
defaults:
  - override /model: lipschitz
  - override /penalty: none
