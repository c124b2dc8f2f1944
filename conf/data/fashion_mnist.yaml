_target_: monoreg.data.datasets.images.fashion_mnist
other:
  _target_: monoreg.data.datasets.images.mnist
  _partial_: true
