_target_: monoreg.data.datasets.benchmarks.standard
name: blog
task: regression
sha256:
  train: 7b1bee042befb4b7f0ff930181c73b67129d3e3701723c773459f37ad8ab3c8c
  test: null  # its copies have different checksums
increasing: [feature_0, feature_1, feature_2, feature_3, feature_4, feature_5, feature_6, feature_7]
decreasing: []
seed: 0
