_target_: monoreg.models.vision.cnn.ConvClassifier
widths: [16, 32, 32, 30]
strides: [2, 2, 1, 1]
blocks: 0
hidden: 64
