# @package network
depth: 3
weight_var: auto # fitted by the evidence; a number is kept
bias_var: auto
