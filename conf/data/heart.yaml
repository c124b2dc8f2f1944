_target_: monoreg.data.datasets.benchmarks.standard
name: heart
task: classification
sha256:
  train: dae99df00efc249d1e3b69e90c963149d235fbecb0c274b6be0621b547702c5d
  test: 46f459dd3f4dc6b0900c0ee5cdc847b17398975ae5d0829cb8124c395bf74faf
increasing: [trestbps, chol]
decreasing: []
seed: 0
