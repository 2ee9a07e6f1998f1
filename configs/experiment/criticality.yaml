# @package _global_
# Order, chaos and depth scales over the plane of the two variances.
defaults:
  - /network_defaults: criticality
  - override /data: pair

experiment:
  _target_: nngp_experiments.criticality.Criticality
  max_weight_var: 4.0 # the plane reaches from zero to these two
  max_bias_var: 0.3
  grid: 50 # values of each variance
  sampled_weight_vars: null # by default half, once and twice the critical value

widths: [256, 512, 1024]
draws: 2000
