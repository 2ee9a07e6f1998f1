# @package _global_
presets:
  points: 4
widths: [32, 64, 128, 256]
draws: 50000
