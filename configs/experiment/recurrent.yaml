# @package _global_
# Tied against untied weights in a recurrent network.
defaults:
  - override /network: rnn

experiment:
  _target_: nngp_experiments.recurrent.Recurrent

network:
  weight_var: 1.2
  bias_var: 0.05
widths: [64, 128, 256, 512]
