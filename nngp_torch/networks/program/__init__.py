"""A network as a program over a few operations. The sampler and the limit each interpret it."""
