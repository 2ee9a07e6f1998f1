# @package _global_
widths: [8, 16, 32, 64]
draws: 50000
