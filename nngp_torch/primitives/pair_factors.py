"""Factors for the two members of pairs, and how compiled code finds them."""

import math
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
        self.table = values.new_zeros(count, places + -places % 16 + _ROOM)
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


def _side(factors: Factors, places: np.ndarray, shape: tuple[int, ...], axis: int) -> Side | None:
    """For lines that span the axes from `axis` on. None if too much would have to be gathered."""
    table, runs = factors.table.numpy(), places.reshape(*places.shape[:axis], -1)
    starts, length = runs[..., 0], runs.shape[-1]
    if length > 1 and not (runs[..., 1:] - runs[..., :-1] == 1).all():
        if len(table) * runs.size > _MOST_GATHERED:
            return None
        table = table.take(np.concatenate([runs.ravel(), np.zeros(_ROOM, np.int64)]), axis=1)
        starts = np.arange(0, runs.size, length).reshape(starts.shape)
    by_line = np.empty(shape[:axis], np.int64)
    by_line[...] = starts
    return Side(table, by_line.ravel(), length > 1)


def lines_of(
    array: Tensor, left: Factors, right: Factors, rows: Tensor, columns: Tensor
) -> Lines | None:
    """None if the layout doesn't suit compiled code. The places broadcast to the array."""
    shape = tuple(array.shape)
    places = [each.numpy()[(None,) * (len(shape) - each.ndim)] for each in (rows, columns)]
    # A line is as many of the last axes as agree on which sides move.
    axis, moving = len(shape), None
    while axis:
        if shape[axis - 1] > 1:
            here = [each.shape[axis - 1] > 1 for each in places]
            if here != (moving := moving or here):
                break
        axis -= 1
    length = math.prod(shape[axis:])
    if not any(moving or ()) or length < _SHORTEST_LINE:
        return None
    first, second = (_side(*each, shape, axis) for each in zip((left, right), places))
    if first is None or second is None:
        return None
    lines = array.contiguous().numpy().reshape(-1, length)
    return Lines(lines, first, second) if second.moves else Lines(lines, second, first)
