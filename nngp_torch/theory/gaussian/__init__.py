"""Gaussian expectations of an activation: closed forms, series and quadrature."""
