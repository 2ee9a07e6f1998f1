# @package _global_
# The 1/N shift and covariance of the kernel, entry by entry.
defaults:
  - /network_defaults: corrections

experiment:
  _target_: nngp_experiments.corrections.Corrections

presets:
  points: 3
widths: [24, 48, 96, 192, 384]
draws: 200000
