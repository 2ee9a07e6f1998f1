# @package network
depth: 1
activation: erf
