# @package _global_
# Depth in proportion to width, where log K becomes normal.
defaults:
  - /network_defaults: depth

experiment:
  _target_: nngp_experiments.depth.Depth
  depth_over_width: 0.125

widths: [32, 64, 128, 256, 512]
draws: 40000
