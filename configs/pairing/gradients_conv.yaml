# @package _global_
widths: [8, 16, 32, 64, 128]
draws: 4000
