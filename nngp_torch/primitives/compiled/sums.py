"""Sums along one axis of an array, each in one pass over it."""

import numpy as np

from . import vectors as v
from .compiler import compiled, inlined

_BYTES = v.REGISTER_BYTES
_TERMS = 512  # summed in the array's own dtype; longer float32 sums would drop their small terms


@inlined
def _plus_powers(sums, value):
    square = value * value
    third, fourth = v.multiply_add(square, value, sums[2]), v.multiply_add(square, square, sums[3])
    return sums[0] + value, sums[1] + square, third, fourth


@compiled
def power_sums(a, rows, factors, out):
    """out[m, p − 1, r] = Σ_k (factors[r] a[m, rows[r], k])ᵖ, for p = 1 … 4."""
    matrices, height, length = a.shape
    zero = v.zeros(a, _BYTES)
    for index in range(matrices):
        for row in range(len(rows)):
            start, sums = (index * height + rows[row]) * length, v.zeros(out, 32)
            factor = factors[row]
            for first in range(0, length, _TERMS):
                last, powers = min(length, first + _TERMS), (zero, zero, zero, zero)
                whole = last - last % v.lanes(zero)
                for k in range(first, whole, v.lanes(zero)):
                    powers = _plus_powers(powers, v.load(a, start + k, zero) * factor)
                if whole < last:
                    rest = v.load_first(a, start + whole, zero, last - whole)
                    powers = _plus_powers(powers, rest * factor)
                sums += v.converted(v.totals(powers), np.float64)
            for power in range(4):
                out[index, power, row] = v.lane(sums, power)


@compiled
def deviation_sums(a, factors, centres, weights, out):
    """out[m, r] += Σ weights d² and Σ weights d centres[r], where d = factors[r] a[m, r] − centres[r]."""
    matrices, rows, length = a.shape
    zero = v.zeros(out, _BYTES)
    for row in range(rows):
        for first in range(0, length, 8 * _TERMS):  # these centres stay in cache for all matrices
            for index in range(matrices):
                squares = products = zero
                start = (index * rows + row) * length
                for k in range(first, min(length, first + 8 * _TERMS), v.lanes(zero)):
                    value = v.converted(v.load_first(a, start + k, zero, length - k), np.float64)
                    centre = v.load_first(centres, row * length + k, zero, length - k)
                    deviation = value * factors[row] - centre
                    weighted = deviation * v.load_first(weights, k, zero, length - k)
                    squares = v.multiply_add(weighted, deviation, squares)
                    products = v.multiply_add(weighted, centre, products)
                sums = v.totals((squares, products))
                out[index, row, 0] += v.lane(sums, 0)
                out[index, row, 1] += v.lane(sums, 1)
