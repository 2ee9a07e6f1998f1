"""The CPU forms of the primitives, compiled by numba. They know nothing of networks."""
