_target_: monoreg.data.datasets.images.from_npz
path: ???  # holds x_train, y_train, x_test and y_test
other: null
