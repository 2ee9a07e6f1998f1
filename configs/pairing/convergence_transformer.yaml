# @package _global_
widths: [16, 32, 64, 128]
draws: 1000
