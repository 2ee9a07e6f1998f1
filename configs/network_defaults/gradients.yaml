# @package network
weight_var: 2.0
