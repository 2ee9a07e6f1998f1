# @package _global_
presets:
  points: 4
widths: [16, 32, 64, 128, 256, 512]
draws: 50000
