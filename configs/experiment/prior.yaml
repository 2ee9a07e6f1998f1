# @package _global_
# The exact law of the readout of linear and ReLU networks.
experiment:
  _target_: nngp_experiments.prior.Prior
  reach: 12.0 # in deviations

network:
  depth: 3
  weight_var: 2.0
widths: [4, 16, 64]
draws: 1000000
