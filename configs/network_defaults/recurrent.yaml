# @package network
weight_var: 1.2
bias_var: 0.05
