"""General operations whose speed matters: random numbers, products, factors, sums, polynomials.

Each has a plain torch form for any device, beside its compiled form for the CPU. No formula of the
library lives here.
"""
