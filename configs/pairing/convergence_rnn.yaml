# @package _global_
widths: [32, 64, 128, 256, 512]
draws: 40000
