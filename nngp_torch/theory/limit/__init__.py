"""The infinitely wide network: a program's kernels, with their rounding and derivatives."""
