# @package _global_
network:
  depth: null
widths: [64, 128, 256, 512]
