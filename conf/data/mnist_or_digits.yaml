_target_: monoreg.data.datasets.images.mnist_or_digits
other:
  _target_: monoreg.data.datasets.images.fashion_mnist
  _partial_: true
