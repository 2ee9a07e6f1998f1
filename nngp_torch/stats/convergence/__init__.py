"""What the `convergence` experiment measures, and what it claims."""
