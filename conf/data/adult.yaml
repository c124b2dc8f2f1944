_target_: monoreg.data.datasets.benchmarks.adult
increasing: [capital-gain, hours-per-week, education-num, sex]
decreasing: []
seed: 0
