# Fully connected.
_target_: nngp_torch.MLP
depth: 4
activation: relu
ratios: 1.0
weight_var: 1.0
bias_var: 0.0
weights: gaussian
fixed_widths: null
