# @package _global_
widths: [16, 32, 64, 128, 256]
draws: 3000
