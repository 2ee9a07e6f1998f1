# @package _global_
# Which laws of the weights reach the same limit, and how fast.
defaults:
  - /network_defaults: universality

experiment:
  _target_: nngp_experiments.universality.Universality
  laws: [gaussian, uniform, rademacher, orthogonal, student_t5, student_t1.5]
  gaussian_first_layer: true # false gives layer 1 each law too

presets:
  points: 4
widths: [16, 32, 64, 128, 256]
draws: 1500
