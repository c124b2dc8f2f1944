# Later entries win: a method chooses a model and a penalty, tuned settings adjust them, and an
# experiment may replace any of these.
defaults:
  - _self_
  - logger: wandb
  - trainer: default
  - data: diabetes
  - backbone: null
  - model: mlp
  - penalty: none
  - method: unconstrained
  - optional tuned: ${data}_${method}
  - experiment: table
  - override hydra/job_logging: disabled
  - override hydra/hydra_logging: disabled

seed: 0
output_dir: outputs

# What `compare` sweeps: these methods, each with this many seeds from `seed` on.
methods: [unconstrained, random, train, mixup, dln]
seeds: 5
# The method that the report subtracts from the others, seed by seed. By default the first.
baseline: null
# The score that the report shows first and a sweeper sees, such as log_loss, auc or accuracy.
metric: null

hydra:
  output_subdir: null
  job:
    chdir: false
    name: monoreg
  run:
    dir: .
  sweep:
    dir: ${output_dir}/work/hydra
