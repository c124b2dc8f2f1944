# @package _global_
experiment:
  run: monoreg.experiments.studies.supervised.run
  review: monoreg.experiments.studies.tabular.review
  audit_seconds: 10.0
