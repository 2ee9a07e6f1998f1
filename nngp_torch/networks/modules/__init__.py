"""Reading a user's `nn.Module`: the laws of its parameters, and the graph of its forward pass."""
