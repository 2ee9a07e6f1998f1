# Fully connected residual blocks.
_target_: nngp_torch.ResNet
depth: 8
branch_scale: inverse_sqrt_depth # or a number
activation: relu
ratios: 1.0
weight_var: 2.0
bias_var: 0.0
weights: gaussian
