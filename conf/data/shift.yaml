_target_: monoreg.data.datasets.shift.shifted
features: 100
rows: 10000
constrained: 0.2
shift: 0.8
seed: 0
