_target_: monoreg.models.ConstrainedMLP
_partial_: true
hidden: [64, 64]
head: 16
keypoints: 12
