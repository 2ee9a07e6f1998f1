# Recurrent; an image is the sequence of its rows.
_target_: nngp_torch.RNN
depth: null # the steps of the inputs
input_var: 1.0
tied: true
activation: relu
ratios: 1.0
weight_var: 1.0
bias_var: 0.0
