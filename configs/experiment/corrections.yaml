# @package _global_
# The 1/N shift and covariance of the kernel, entry by entry.
experiment:
  _target_: nngp_experiments.corrections.Corrections

network:
  depth: 3
  weight_var: 2.0
presets:
  points: 3
widths: [24, 48, 96, 192, 384]
draws: 200000
