# @package _global_
# A net trained with the mixup penalty, and then changed until it is proved.
defaults:
  - mixup

repair:
  _target_: monoreg.repair
  _partial_: true
