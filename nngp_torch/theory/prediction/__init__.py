"""Regression with the limit kernels."""
