# @package network
depth: 3
activation: tanh
weight_var: 1.5
