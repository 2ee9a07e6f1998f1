# @package _global_
# The sampled posterior at fixed P/N, against three theories.
defaults:
  - /network_defaults: proportional

experiment:
  _target_: nngp_experiments.proportional.Proportional
  inputs_per_width: 2.0 # P/N; the first P rows train
  test: 50 # the last rows
  targets: parity # ±1 for even and odd labels; null takes the labels as they are
  noise_var: 0.1

presets:
  points: null
widths: [8, 16, 32, 64, 128]
draws: 200000 # a set of chains for each 100,000
