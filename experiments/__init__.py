"""The experiments, shipped as the package `nngp_experiments`."""
