_target_: monoreg.data.datasets.benchmarks.standard
name: auto
task: regression
sha256:
  train: 3a826e341eeff0f121fadb4345dfa0bbed65dd7813f059ad8020087565a4409c
  test: f35372e4003a92bc8de844842fbaa64943787321e81c495e31f0950d2187347e
increasing: []
decreasing: [Displacement, Horsepower, Weight]
seed: 0
