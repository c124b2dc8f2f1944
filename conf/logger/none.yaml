_target_: monoreg.experiments.running.tracking.no_run
_partial_: true
