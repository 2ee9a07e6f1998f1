# @package _global_
# Predict with the limit kernel: accuracy, calibration and evidence.
defaults:
  - /network_defaults: regression

experiment:
  _target_: nngp_experiments.regression.Regression
  task: auto # classification or regression
  test: null # the last rows; by default a quarter, and at most 1,000
  train_sizes: null # the first rows; by default doubling up to 4,096
  shuffle: auto # true or false; auto shuffles a table that is sorted by class
  scale: true # features and targets, by the training rows
  noise_var: auto # or a number, in the target's units squared
  grid: 7 # values of each variance in the map of the evidence; 0 skips it
  evidence_train: 1000 # training inputs for the fit and that map
  sampled_train: 32 # and for the finite-width networks

presets:
  points: null
widths: [256, 512, 1024, 2048, 4096]
draws: 300
