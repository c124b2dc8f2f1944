# @package _global_
# The default model averaged with monotone trees (extra: lightgbm).
defaults:
  - default
  - override /model: blend
