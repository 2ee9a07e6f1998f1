# @package _global_
# The 1/N shift and covariance of the kernel, entry by entry.
experiment:
  _target_: nngp_experiments.corrections.Corrections

network:
  depth: 3
  weight_var: 2.0
data:
  points: 4
widths: [16, 24, 32, 48, 64, 96, 128, 192]
draws: 300000
