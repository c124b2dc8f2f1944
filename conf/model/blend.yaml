_target_: monoreg.models.Blend
_partial_: true
