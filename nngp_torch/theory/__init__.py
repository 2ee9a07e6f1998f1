"""What should happen: the kernel recursion and its Gaussian expectations."""
