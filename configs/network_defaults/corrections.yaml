# @package network
depth: 3
weight_var: 2.0
