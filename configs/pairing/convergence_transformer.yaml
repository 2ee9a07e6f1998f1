# @package _global_
widths: [16, 32, 64, 128]
draws: 2000
experiment:
  limit_error: 0.003 # its cost grows as the inverse square
