# A transformer of two blocks; an image's rows are its tokens.
_target_: nngp_torch.Sequential
channels: last
activation: relu
weight_var: 1.0
bias_var: 0.0
head_dim: 4
scaling: sqrt # or tied, whose limit has a formula
causal: false
layers:
  - {layer: Dense, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
  - layer: Residual
    branch:
      - {layer: LayerNorm}
      - layer: Attention
        head_dim: ${network.head_dim}
        scaling: ${network.scaling}
        causal: ${network.causal}
        weight_var: ${network.weight_var}
        bias_var: ${network.bias_var}
  - layer: Residual
    branch:
      - {layer: LayerNorm}
      - {layer: Dense, ratio: 2, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
      - ${network.activation}
      - {layer: Dense, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
  - layer: Residual
    branch:
      - {layer: LayerNorm}
      - layer: Attention
        head_dim: ${network.head_dim}
        scaling: ${network.scaling}
        causal: ${network.causal}
        weight_var: ${network.weight_var}
        bias_var: ${network.bias_var}
  - layer: Residual
    branch:
      - {layer: LayerNorm}
      - {layer: Dense, ratio: 2, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
      - ${network.activation}
      - {layer: Dense, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
  - {layer: LayerNorm}
  - {layer: GlobalAvgPool}
  - {layer: Dense, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
