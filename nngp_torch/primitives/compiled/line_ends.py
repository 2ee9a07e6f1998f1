"""Vectors that the end of a line may cut short. Whole ones avoid masks, which can be slow."""

from . import vectors as v
from .compiler import inlined


@inlined
def load_up_to(array, index, like, count):
    if count >= v.lanes(like):
        return v.load(array, index, like)
    return v.load_first(array, index, like, count)


@inlined
def store_up_to(array, index, vector, count):
    if count >= v.lanes(vector):
        v.store(array, index, vector)
    else:
        v.store_first(array, index, vector, count)
