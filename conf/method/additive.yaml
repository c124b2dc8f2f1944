# @package _global_
defaults:
  - override /model: additive
  - override /penalty: none
