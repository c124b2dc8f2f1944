_target_: monoreg.models.BoostedTrees
_partial_: true
trials: 12
learning_rate: auto
