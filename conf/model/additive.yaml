_target_: monoreg.models.AdditiveModel
_partial_: true
pairs: 0     # how many pairs of columns get a table, or a list such as [[age, power]]
bands: auto
