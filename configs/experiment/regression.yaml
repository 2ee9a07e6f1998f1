# @package _global_
# Predict with the limit kernel: accuracy, calibration and evidence.
defaults:
  - /network_defaults: regression

experiment:
  _target_: nngp_experiments.regression.Regression
  task: auto # classification or regression
  test: null # the last rows; by default a quarter, and at most 1,000
  train_sizes: null # the first rows; by default doubling up to 4,096
  noise_var: 0.001
  grid: 9 # values of each variance for the evidence; 0 skips it
  evidence_train: 500 # training inputs for that grid
  sampled_train: 32 # and for the finite-width networks

presets:
  points: null
widths: [256, 512, 1024, 2048, 4096]
draws: 300
