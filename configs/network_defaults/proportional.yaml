# @package network
depth: 1
weight_var: 2.0
