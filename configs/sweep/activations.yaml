# @package _global_
# nngp sweep=activations
# Five activations at one variance.
widths: [32, 64, 128, 256, 512]
network:
  weight_var: 1.5
  bias_var: 0.05

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      network.activation: relu,gelu,tanh,erf,sin
