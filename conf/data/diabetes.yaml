_target_: monoreg.data.datasets.benchmarks.diabetes
increasing: [bmi, bp, ltg, glu]
decreasing: [hdl]
seed: 0
