# Convolutional; the inputs are images.
_target_: nngp_torch.ConvNet
depth: 2
filter_size: 3
stride: 1
padding: zeros # or circular
readout: flatten # or average
activation: relu
ratios: 1.0
weight_var: 2.0
bias_var: 0.0
weights: gaussian
fixed_widths: null
