# @package _global_
# nngp sweep=depth
# Critical ReLU networks of growing depth.
widths: [64, 128, 256, 512, 1024]
draws: 4000
network:
  weight_var: 2.0

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      network.depth: 2,4,8,16
