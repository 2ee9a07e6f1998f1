# @package _global_
network:
  weight_var: auto
  bias_var: auto
experiment:
  grid: 3
  evidence_train: 50
  sampled_train: 4
widths: [16, 32, 64, 128]
