# @package _global_
# The action, its saddle point, and exponentially rare kernels.
defaults:
  - /network_defaults: saddle

experiment:
  _target_: nngp_experiments.saddle.Saddle
  source: 1.0 # on every neuron of the last layer
  multiples: [0.1, 0.3, 2.0] # of the limit kernel: tails to measure

widths: [64, 128, 256, 512, 1024]
