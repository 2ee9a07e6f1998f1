# @package _global_
experiment:
  grid: 5
  evidence_train: 200
  sampled_train: 4
widths: [16, 32, 64, 128]
