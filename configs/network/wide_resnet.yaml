# A wide residual network of three groups; the inputs are images.
_target_: nngp_torch.Sequential
channels: first
activation: relu
weight_var: 2.0
bias_var: 0.0
branch_scale: 1.0
layers:
  - {layer: Conv, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
  - layer: Residual
    scale: ${network.branch_scale}
    branch:
      - ${network.activation}
      - {layer: Conv, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
      - ${network.activation}
      - {layer: Conv, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
  - layer: Residual
    scale: ${network.branch_scale}
    branch:
      - ${network.activation}
      - {layer: Conv, stride: 2, ratio: 2, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
      - ${network.activation}
      - {layer: Conv, ratio: 2, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
    skip:
      - {layer: Conv, filter_size: 1, stride: 2, ratio: 2}
  - layer: Residual
    scale: ${network.branch_scale}
    branch:
      - ${network.activation}
      - {layer: Conv, stride: 2, ratio: 4, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
      - ${network.activation}
      - {layer: Conv, ratio: 4, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
    skip:
      - {layer: Conv, filter_size: 1, stride: 2, ratio: 4}
  - ${network.activation}
  - {layer: GlobalAvgPool}
  - {layer: Dense, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
