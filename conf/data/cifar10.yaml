_target_: monoreg.data.datasets.images.cifar10
path: null  # cifar-10-binary.tar.gz; by default under MONOREG_DATA, or downloaded
other:
  _target_: monoreg.data.datasets.images.fashion_mnist
  _partial_: true
