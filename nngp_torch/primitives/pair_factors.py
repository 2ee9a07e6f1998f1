"""Factors for the two members of pairs, and how compiled code finds them."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from torch import Tensor

_ROOM = 40  # for the widest vector; an odd number of cache lines, so that rows share no cache set
_SHORTEST_LINE = 8  # a shorter one would leave most lanes of a vector empty
_MOST_GATHERED = 2**21  # factors, for places that aren't consecutive


class Factors:
    """`values` [factors, places] in float64, within a `table` that has room after each row."""

    def __init__(self, values: Tensor) -> None:
        count, places = values.shape
        self.table = values.new_empty(count, places + -places % 16 + _ROOM)
        self.table[:, places:] = 0
        self.values = self.table[:, :places].copy_(values)


class Side(NamedTuple):
    table: np.ndarray
    starts: np.ndarray  # each line's first place in it
    moves: bool  # whether the place advances along a line


class Lines(NamedTuple):
    """An array of pairs as [lines, length]. Its `right` side always moves."""

    array: np.ndarray
    left: Side
    right: Side

    @property
    def arguments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, bool]:
        """The first ones of a compiled polynomial."""
        array, left, right = self
        return array, left.table, right.table, left.starts, right.starts, left.moves


class _Places(NamedTuple):
    starts: np.ndarray  # of the lines
    moves: bool
    gathered: np.ndarray | None  # the places to copy in a row first, unless each line's are in one


def _places(places: np.ndarray, shape: tuple[int, ...], axis: int) -> _Places:
    """For lines that span the axes from `axis` on."""
    runs, gathered = places.reshape(*places.shape[:axis], -1), None
    starts, length = runs[..., 0], runs.shape[-1]
    if length > 1 and not (runs[..., 1:] - runs[..., :-1] == 1).all():
        gathered = np.concatenate([runs.ravel(), np.zeros(_ROOM, np.int64)])
        starts = np.arange(0, runs.size, length).reshape(starts.shape)
    return _Places(np.broadcast_to(starts, shape[:axis]).flatten(), length > 1, gathered)


@lru_cache(16)  # by the tensors' identity: all the layers of a tile pass the same ones
def _layout(shape: tuple[int, ...], rows: Tensor, columns: Tensor) -> list[_Places] | None:
    places = [each.numpy()[(None,) * (len(shape) - each.ndim)] for each in (rows, columns)]
    # A line is as many of the last axes as agree on which sides move.
    axis, moving = len(shape), None
    while axis:
        if shape[axis - 1] > 1:
            here = [each.shape[axis - 1] > 1 for each in places]
            moving = moving or here
            if here != moving:
                break
        axis -= 1
    if not any(moving or ()) or math.prod(shape[axis:]) < _SHORTEST_LINE:
        return None
    return [_places(each, shape, axis) for each in places]


def lines_of(
    array: Tensor, left: Factors, right: Factors, rows: Tensor, columns: Tensor
) -> Lines | None:
    """None if the layout doesn't suit compiled code. The places broadcast to the array."""
    layout, sides = _layout(array.shape, rows, columns), []
    if layout is None:
        return None
    for factors, (starts, moves, gathered) in zip((left, right), layout):
        table = factors.table.numpy()
        if gathered is not None and len(table) * len(gathered) > _MOST_GATHERED:
            return None
        sides.append(Side(table if gathered is None else table.take(gathered, 1), starts, moves))
    first, second = sides
    lines = array.contiguous().numpy().reshape(len(first.starts), -1)
    return Lines(lines, first, second) if second.moves else Lines(lines, second, first)
