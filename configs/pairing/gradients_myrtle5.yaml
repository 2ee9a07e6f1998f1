# @package _global_
presets:
  points: 2
widths: [16, 32, 64, 128]
draws: 5000
