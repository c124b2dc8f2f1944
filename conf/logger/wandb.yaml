_target_: monoreg.experiments.running.tracking.wandb_run
_partial_: true
mode: offline
project: monoreg
entity: null
