# @package _global_
presets:
  points: 2
widths: [8, 16, 32, 64]
draws: 5000
