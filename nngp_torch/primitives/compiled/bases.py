"""Gram and Schmidt's orthonormal rows, for many small matrices."""

import math

from . import vectors as v
from .compiler import Array, Vector, compiled, inlined
from .tiles import Four, four_places, four_rows, four_vectors, plus_products

_NARROW, _WIDE = v.REGISTER_BYTES, 4 * v.REGISTER_BYTES


@inlined
def _overlaps(rows: Array, row: int, others: Four, size: int) -> Vector:
    """The dot products of one row with four."""
    zero = v.zeros(rows, _NARROW)
    sums = zero, zero, zero, zero
    for column in range(0, size, v.lanes(zero)):
        own = v.load_first(rows, row + column, zero, size - column)
        sums = plus_products(sums, own, four_vectors(rows, others, column, size - column, zero))
    return v.totals(sums)


@inlined
def _subtract(rows: Array, row: int, others: Four, amounts: Vector, size: int) -> None:
    zero, less = v.zeros(rows, _NARROW), amounts * -1
    for column in range(0, size, v.lanes(zero)):
        parts = four_vectors(rows, others, column, size - column, zero)
        own = v.load_first(rows, row + column, zero, size - column)
        own = v.multiply_add(
            v.lane(less, 1), parts[1], v.multiply_add(v.lane(less, 0), parts[0], own)
        )
        own = v.multiply_add(
            v.lane(less, 3), parts[3], v.multiply_add(v.lane(less, 2), parts[2], own)
        )
        v.store_first(rows, row + column, own, size - column)


@inlined
def _square(rows: Array, row: int, size: int) -> float:
    zero = v.zeros(rows, _WIDE)
    total = zero
    for column in range(0, size, v.lanes(zero)):
        own = v.load_first(rows, row + column, zero, size - column)
        total = v.multiply_add(own, own, total)
    return v.lane(v.totals((total,)), 0)


@compiled
def orthonormalise(rows: Array, dependent: float, coefficients: Array, least: Array) -> None:
    """In place, the last rows of each matrix, for which `coefficients` start as zeros.

    A row with less than the share `dependent` of its square left becomes zero. `least` falls to
    the least such share.
    """
    (matrices, total, size), new = rows.shape, coefficients.shape[1]
    zero = v.zeros(rows, _NARROW)
    for matrix in range(matrices):
        start = matrix * total * size
        for place in range(total - new, total):
            row, target = start + place * size, (matrix * new + place - total + new) * total
            given = square = _square(rows, row, size)
            may_hold_rounding = given > 0
            while may_hold_rounding:
                for first in range(0, place, 4):
                    others, count = four_places(start, size, four_rows(first, place)), place - first
                    overlaps = v.first_lanes(_overlaps(rows, row, others, size), count)
                    earlier = v.load_first(coefficients, target + first, overlaps, count)
                    v.store_first(coefficients, target + first, earlier + overlaps, count)
                    _subtract(rows, row, others, overlaps, size)
                before, square = square, _square(rows, row, size)
                may_hold_rounding = dependent * given < square < before / 16
            if given > 0:
                least[matrix] = min(least[matrix], square / given)
            length = 0.0 if square <= dependent * given else math.sqrt(square)
            coefficients[matrix, place - total + new, place] = length
            factor = 1 / length if length else 0.0
            for column in range(0, size, v.lanes(zero)):
                own = v.load_first(rows, row + column, zero, size - column)
                v.store_first(rows, row + column, own * factor, size - column)
