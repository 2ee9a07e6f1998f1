# @package network
depth: 3
weight_var: 2.0
bias_var: 0.1
