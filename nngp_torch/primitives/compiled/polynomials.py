"""Polynomials of each entry of an array [lines, length], with factors for its row and its column.

The tables `left` and `right` are [factors, places]. Entry k of a line has the factors at the place
`right_starts[line] + k`, and those at `left_starts[line]`, plus k if `left_moves`. A whole vector
is read from there, so the tables need room at their ends.
"""

import math

from . import vectors as v
from .compiler import compiled, inlined
from .line_ends import load_up_to, store_up_to

_BYTES = 4 * v.REGISTER_BYTES  # several registers, so that no step waits for the one before
_LEAST_COSINE = 2.0**-26  # of any sine below 1, which rounding must not turn into a pole
_LINES_TOGETHER = 16  # they share their columns' coefficients while those are in cache


@inlined
def _left_factor(left, index, like, moves):
    return v.load(left, index, like) if moves else v.repeated(v.element(left, index), like)


@inlined
def _within_one(vector):
    """NaN stays NaN."""
    return v.maximum(-1.0, v.minimum(1.0, vector))


@inlined
def _polynomial(coefficients, first, count, x):
    """From the highest coefficient down. Beyond 1, `count` is even: two sums in x² take turns."""
    odd = v.repeated(v.element(coefficients, first), x)
    if count == 1:
        return odd
    even, square = v.repeated(v.element(coefficients, first + 1), x), x * x
    for pair in range(1, count // 2):
        odd = v.multiply_add(odd, square, v.element(coefficients, first + 2 * pair))
        even = v.multiply_add(even, square, v.element(coefficients, first + 2 * pair + 1))
    return v.multiply_add(odd, x, even)


@inlined
def _angle(array, place, count, left, row, left_moves, right, column, like):
    sine = load_up_to(array, place, like, count) * _left_factor(left, row, like, left_moves)
    sine = _within_one(sine * v.load(right, column, like))
    return sine, v.sqrt((1.0 - sine) * (1.0 + sine))


@inlined
def _plus_part(total, value, sine, power, cosine, pole):
    """total + value · sine^power / cosine^pole, for a power up to 2 and a pole up to 3."""
    if pole:
        cosine = v.maximum(_LEAST_COSINE, cosine)
        divisor = cosine if pole == 1 else cosine * cosine
        value = value / (divisor if pole < 3 else divisor * cosine)
    if power:
        return v.multiply_add(value, sine if power == 1 else sine * sine, total)
    return total + value


@compiled
def angle_polynomials(
    array, left, right, left_starts, right_starts, left_moves, parts, coefficients, out
):
    """Σ left_w right_w sinᵐ P(cos − ½) / cosᵏ over `parts`, each (w, m, k, P's length).

    The sine is the entry times both first factors.
    """
    lines, length = array.shape
    zero = v.zeros(array, _BYTES)
    line, first = 0, 0
    row, column = v.element(left_starts, 0), v.element(right_starts, 0)
    sine, cosine = _angle(array, 0, length, left, row, left_moves, right, column, zero)
    for _ in range(lines * ((length - 1) // v.lanes(zero) + 1)):
        # The next square root starts now, so that it is ready when these polynomials are done.
        next_line, next_first = line, first + v.lanes(zero)
        if next_first >= length:
            next_line, next_first = min(line + 1, lines - 1), 0
        next_row = v.element(left_starts, next_line) + (next_first if left_moves else 0)
        next_column = v.element(right_starts, next_line) + next_first
        place, count = next_line * length + next_first, length - next_first
        next_angle = _angle(
            array, place, count, left, next_row, left_moves, right, next_column, zero
        )

        total, value, centred = zero, zero, cosine - 0.5
        for part in range(len(parts)):
            weight, power = v.element(parts, 4 * part), v.element(parts, 4 * part + 1)
            pole, count = v.element(parts, 4 * part + 2), v.element(parts, 4 * part + 3)
            polynomial = _polynomial(coefficients, part * coefficients.shape[1], count, centred)
            value = _plus_part(value, polynomial, sine, power, cosine, pole)
            if part + 1 == len(parts) or v.element(parts, 4 * part + 4) != weight:
                value *= _left_factor(left, weight * left.shape[1] + row, zero, left_moves)
                factor = v.load(right, weight * right.shape[1] + column, zero)
                total, value = v.multiply_add(value, factor, total), zero
        store_up_to(out, line * length + first, total, length - first)
        line, first, row, column = next_line, next_first, next_row, next_column
        sine, cosine = next_angle


@compiled
def power_series(array, left, right, left_starts, right_starts, left_moves, powers, counts, out):
    """Σ_j left_j right_j ρ^powers_j for the entries ρ. The powers rise from 0 in steps of at most 2.

    A vector takes `counts[i]` terms, where i is √(1 − its largest |ρ|) in steps of
    1 / (len(counts) − 1), rounded down.
    """
    lines, length = array.shape
    zero = v.zeros(array, _BYTES)
    for top in range(0, lines, _LINES_TOGETHER):
        for first in range(0, length, v.lanes(zero)):
            for line in range(top, min(lines, top + _LINES_TOGETHER)):
                row = v.element(left_starts, line) + (first if left_moves else 0)
                column, place = v.element(right_starts, line) + first, line * length + first
                rho = load_up_to(array, place, zero, length - first)
                size = v.largest(v.minimum(v.absolute(rho), 1.0))
                count = v.element(counts, int(math.sqrt(1 - size) * (len(counts) - 1)))
                total, square = zero, rho * rho
                for term in range(count - 1, -1, -1):
                    power = v.element(powers, term)
                    factor = _left_factor(left, term * left.shape[1] + row, zero, left_moves)
                    other = v.load(right, term * right.shape[1] + column, zero)
                    total = v.multiply_add(factor, other, total)
                    step = power - (v.element(powers, term - 1) if term else 0)
                    if step:
                        total *= rho if step == 1 else square
                store_up_to(out, place, total, length - first)
