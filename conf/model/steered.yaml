_target_: monoreg.models.SteeredEnsemble
_partial_: true
members: null
width: null
head: 24
dropout: 0.4
shrinkage: 1.0
