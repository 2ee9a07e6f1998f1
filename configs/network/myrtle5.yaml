# Myrtle-5: four convolutions with average pooling; the inputs are images.
_target_: nngp_torch.Sequential
channels: first
activation: relu
weight_var: 2.0
bias_var: 0.0
layers:
  - {layer: Conv, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
  - ${network.activation}
  - {layer: Conv, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
  - ${network.activation}
  - {layer: AvgPool, size: 2}
  - {layer: Conv, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
  - ${network.activation}
  - {layer: AvgPool, size: 2}
  - {layer: Conv, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
  - ${network.activation}
  - {layer: GlobalAvgPool}
  - {layer: Dense, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
