_target_: monoreg.models.KroneckerLatticeNetwork
_partial_: true
terms: 8
lattice_size: 2
keypoints: 20
