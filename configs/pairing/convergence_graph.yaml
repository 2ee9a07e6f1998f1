# @package _global_
widths: [32, 64, 128, 256]
draws: 3000
