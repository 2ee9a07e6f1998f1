# @package _global_
# The exact finite-width posterior, by reweighting prior draws or by Markov chains.
defaults:
  - /network_defaults: posterior

experiment:
  _target_: nngp_experiments.posterior.Posterior
  targets: [1.5, -1.5, 1.5] # of the first inputs; null takes the first `train` labels, parity their ±1
  train: 3
  noise_var: 0.1
  sampler: null # reweighting or chains; null chooses at each width

presets:
  points: 5
widths: [16, 32, 64, 128, 256]
draws: 200000
