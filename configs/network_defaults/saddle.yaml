# @package network
depth: 2
weight_var: 2.0
