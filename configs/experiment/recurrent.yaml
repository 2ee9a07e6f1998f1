# @package _global_
# Tied against untied weights in a recurrent network.
defaults:
  - /network_defaults: recurrent
  - override /network: rnn

experiment:
  _target_: nngp_experiments.recurrent.Recurrent

widths: [64, 128, 256, 512]
