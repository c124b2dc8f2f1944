_target_: monoreg.models.SmoothMinMaxNetwork
_partial_: true
groups: 6
group_size: 6
hidden: 64
