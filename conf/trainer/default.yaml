_target_: monoreg.training.Trainer
epochs: 100
batch_size: 256
lr: 5e-3
weight_decay: 0.0
schedule: constant
average: 0.0
min_steps: 500
max_steps: null
validate_every: null
patience: 15
violation_cost: 20.0
checkpoint_seconds: 30.0
device: auto
progress: true
optimizer: null     # AdamW. Or a name in torch.optim, or {_target_: torch.optim.SGD, momentum: 0.9}
precision: float32  # or bfloat16, float16
