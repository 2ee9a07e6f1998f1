# @package network
depth: 30
activation: tanh
bias_var: 0.05
