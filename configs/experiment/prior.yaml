# @package _global_
# The exact law of the readout of linear and ReLU networks.
defaults:
  - /network_defaults: prior

experiment:
  _target_: nngp_experiments.prior.Prior
  reach: 12.0 # of the density, in standard deviations

widths: [4, 16, 64]
draws: 1000000
