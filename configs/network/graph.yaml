# A graph convolutional network; an image's rows are its nodes.
_target_: nngp_torch.Sequential
channels: last
activation: relu
weight_var: 2.0
bias_var: 0.0
# A ring of 8 nodes. For another graph, give its rows or a file: network.adjacency=graph.npy
adjacency:
  - [0.5, 0.25, 0, 0, 0, 0, 0, 0.25]
  - [0.25, 0.5, 0.25, 0, 0, 0, 0, 0]
  - [0, 0.25, 0.5, 0.25, 0, 0, 0, 0]
  - [0, 0, 0.25, 0.5, 0.25, 0, 0, 0]
  - [0, 0, 0, 0.25, 0.5, 0.25, 0, 0]
  - [0, 0, 0, 0, 0.25, 0.5, 0.25, 0]
  - [0, 0, 0, 0, 0, 0.25, 0.5, 0.25]
  - [0.25, 0, 0, 0, 0, 0, 0.25, 0.5]
layers:
  - {layer: Dense, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
  - ${network.activation}
  - {layer: Aggregate, adjacency: "${network.adjacency}"}
  - {layer: Dense, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
  - ${network.activation}
  - {layer: Aggregate, adjacency: "${network.adjacency}"}
  - {layer: GlobalAvgPool}
  - {layer: Dense, weight_var: "${network.weight_var}", bias_var: "${network.bias_var}"}
