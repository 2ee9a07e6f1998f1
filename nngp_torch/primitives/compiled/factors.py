"""Cholesky factors of many small matrices."""

import math

from . import vectors as v
from .compiler import Array, compiled, inlined

_NARROW = v.REGISTER_BYTES


@inlined
def _less_products(value: float, factor: Array, first: int, second: int, count: int) -> float:
    """value − Σ factor[first + k] factor[second + k] over `count` terms."""
    zero = v.zeros(factor, _NARROW)
    if count < v.lanes(zero):
        for k in range(count):
            value -= v.element(factor, first + k) * v.element(factor, second + k)
        return value
    total, whole = zero, count - count % v.lanes(zero)
    for k in range(0, whole, v.lanes(zero)):
        total = v.multiply_add(
            v.load(factor, first + k, zero), v.load(factor, second + k, zero), total
        )
    left = v.load_first(factor, first + whole, zero, count - whole)
    total = v.multiply_add(left, v.load_first(factor, second + whole, zero, count - whole), total)
    return value - v.lane(v.totals((total,)), 0)


@compiled
def cholesky(lower: Array, step: int, scale_and_shift: Array, factors: Array, least: Array) -> None:
    """Factors of scale · G + shift, where the Gs' lower triangles are `step` apart in `lower`.

    A row of zeros stays so. `least` falls to the least share of a variance that a pivot kept, and to
    0 where a matrix isn't positive definite. Matrices take turns in groups, so that the processor
    can work on one while another waits for its square root.
    """
    matrices, rows, _ = factors.shape
    scale, shift, one = scale_and_shift[0], scale_and_shift[1], factors.dtype.type(1)
    together = max(1, 32 // rows)
    for first in range(0, matrices, together):
        for j in range(rows):
            for index in range(first, min(matrices, first + together)):
                given, made = index * step, index * rows * rows
                variance = scale * v.element(lower, given + j * (j + 3) // 2) + shift
                square = _less_products(variance, factors, made + j * rows, made + j * rows, j)
                pivot = inverse = one - one
                if square > 0:
                    pivot = math.sqrt(square)
                    inverse = one / pivot
                    least[index] = min(least[index], square / variance)
                elif variance != 0:
                    least[index] = 0
                factors[index, j, j] = pivot
                for i in range(j + 1, rows):
                    entry = scale * v.element(lower, given + i * (i + 1) // 2 + j) + shift
                    entry = _less_products(entry, factors, made + i * rows, made + j * rows, j)
                    factors[index, i, j], factors[index, j, i] = entry * inverse, 0


@compiled
def least_gaps(lower: Array, step: int, inverse: Array, least: Array) -> None:
    """`least` falls to 1 − |G_ij| inverse_i inverse_j of any i > j."""
    zero = v.zeros(lower, _NARROW)
    for index in range(len(least)):
        rows, largest = inverse.shape[1], zero
        for i in range(rows):
            for j in range(0, i, v.lanes(zero)):
                entries = v.load_first(lower, index * step + i * (i + 1) // 2 + j, zero, i - j)
                scaled = entries * v.load_first(inverse, index * rows + j, zero, i - j)
                largest = v.maximum(v.absolute(scaled) * inverse[index, i], largest)
        for place in range(v.lanes(zero)):
            least[index] = min(least[index], 1 - v.lane(largest, place))
