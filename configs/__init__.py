"""Hydra configs, shipped as the package `nngp_configs`."""
