_target_: monoreg.models.LipschitzNetwork
_partial_: true
hidden: [64, 64]
lipschitz: 2.0
