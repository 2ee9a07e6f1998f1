# @package _global_
# nngp sweep=ratios
# Uniform, tapering and hourglass widths.
widths: [64, 128, 256, 512, 1024]
network:
  depth: 5
  weight_var: 2.0

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      network.ratios: uniform,taper,hourglass
