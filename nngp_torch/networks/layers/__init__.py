"""Layers, each a composition of primitive operations. `nngp_torch.layers` exports them."""
