# @package _global_
# nngp sweep=lee2018 experiment=regression data=openml
# Lee et al. (2018), Table 1: MNIST with 1,000 training images.
experiment:
  train_sizes: [1000]
  noise_var: 1.0e-10
  scale: false
  grid: 0
network:
  depth: 20
  weight_var: ${presets.${network.activation}.weight_var}
  bias_var: ${presets.${network.activation}.bias_var}
presets:
  relu: { weight_var: 1.45, bias_var: 0.28 }
  tanh: { weight_var: 1.96, bias_var: 0.62 }
data:
  preprocess: [standardize_inputs]
widths: [256, 512, 1024]
draws: 100

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      network.activation: relu,tanh
