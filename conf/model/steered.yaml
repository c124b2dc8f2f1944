_target_: monoreg.models.SteeredEnsemble
_partial_: true
members: 8
width: 48
head: 24
dropout: 0.25
shrinkage: 1.0
