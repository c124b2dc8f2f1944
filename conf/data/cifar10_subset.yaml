_target_: monoreg.data.datasets.images.cifar10_subset
other:
  _target_: monoreg.data.datasets.images.fashion_mnist
  _partial_: true
