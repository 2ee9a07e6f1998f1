"""Turning the graph of a module into a program, where every operation has an exact rule."""
