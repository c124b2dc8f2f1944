_target_: monoreg.data.datasets.images.digits
other: null
