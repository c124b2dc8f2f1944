_target_: monoreg.data.datasets.benchmarks.blog_monteiro
increasing: [A51, A52, A53, A54, A56, A57, A58, A59]
decreasing: []
seed: 0
