# @package _global_
presets:
  points: 4
widths: [64, 128, 256, 512] # heads of 64 channels divide these
draws: 2000
