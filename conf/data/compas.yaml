_target_: monoreg.data.datasets.benchmarks.standard
name: compas
task: classification
sha256:
  train: dbf1725e3c3312e8daa21bf885e812c9f66abe975bb900a49e6220f757165120
  test: 17f80dcd363a168335b09cfe29db1b095f6014815ac9fdfd7e247408cf63165c
increasing: [priors_count, juv_fel_count, juv_misd_count, juv_other_count]
decreasing: []
seed: 0
