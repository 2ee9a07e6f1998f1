"""The NTK of one `nn.Module` in its own parameters, read from its autograd graph."""
