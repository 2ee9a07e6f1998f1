# @package _global_
draws: 40000
