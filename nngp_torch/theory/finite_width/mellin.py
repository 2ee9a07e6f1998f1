"""A positive variable's density and tails from its moments, with relative accuracy far out.

With K(s) = log E[Y^s], the density of log Y at u is (1/2π) ∫ exp(K(s) − s u) along any vertical
line Re s > −1. On the line through the saddle point the integrand doesn't cancel.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

LogMoment = Callable[[np.ndarray], np.ndarray]  # of complex orders that share their real part
_UNDERFLOW = -800.0  # an exponent below float64's range
_MOST_LINES = 400  # on either side of zero
_MOST_NODES, _NODES_AT_ONCE = 2**24, 256  # along one line


class _Tilted(NamedTuple):
    log_moment: float  # K
    mean: float  # of log Y
    deviation: float


def _at(log_moment: LogMoment, order: float) -> _Tilted:
    """Under the tilt Y^order, from one step along the imaginary axis."""
    step = 1e-3 * min(order + 1, max(1, order))
    value, moved = log_moment(np.array([order, order + 1j * step]))
    turn = (moved.imag + math.pi) % (2 * math.pi) - math.pi
    deviation = math.sqrt(max(2 * (value.real - moved.real), 1e-30)) / step
    return _Tilted(value.real, turn / step, deviation)


def _lines(log_moment: LogMoment, low: float, high: float) -> Iterator[tuple[float, float, float]]:
    """Lines (order, K, deviation) close enough that every u in [low, high] has one near its saddle."""
    for side, end in ((1, high), (-1, low)):
        order = side * min(0.5, 1 / _at(log_moment, 0).deviation)
        for _ in range(_MOST_LINES):
            value, mean, deviation = _at(log_moment, order)
            yield order, value, deviation
            if side * (mean - end) > 0 or value - order * mean < 2 * _UNDERFLOW:
                break
            order += 2 / deviation if side > 0 else -min(2 / deviation, (order + 1) / 2)


def invert(log_moment: LogMoment, u: np.ndarray, tail: bool) -> tuple[np.ndarray, np.ndarray]:
    """Logs of the density of log Y at u, or with `tail` of a tail's mass; and whether it is the upper."""
    result, upper = np.full(len(u), -np.inf), np.ones(len(u), bool)
    if not len(u):
        return result, upper
    orders, values, deviations = np.array(list(_lines(log_moment, u.min(), u.max()))).T
    bounds = values[:, None] - orders[:, None] * u
    best = bounds.argmin(0)
    for line in np.unique(best):
        order, here = orders[line], (best == line) & (bounds[line] - np.minimum(u, 0) > _UNDERFLOW)
        if not here.any():
            continue
        nearest_pole = min(order + 1, abs(order)) if tail else order + 1
        # The trapezoid rule repeats the law with the period 2π / step. The copies must be beyond
        # its Gaussian bulk, and beyond the exponential tail that the nearest pole gives it.
        step = 2 * math.pi / (14 * deviations[line] + 40 / nearest_pole)
        total = np.zeros(here.sum())
        for start in range(0, _MOST_NODES, _NODES_AT_ONCE):
            t = (np.arange(start, start + _NODES_AT_ONCE) + 0.5) * step
            terms = np.exp(log_moment(order + 1j * t) - values[line])
            if tail:
                terms *= np.sign(order) / (order + 1j * t)
            total += (np.exp(-1j * np.outer(u[here], t)) @ terms).real
            if abs(terms[-1]) < 1e-16 * step:
                break
        with np.errstate(divide="ignore"):
            result[here] = bounds[line, here] + np.log(np.maximum(total * step / math.pi, 0))
        upper[here] = order > 0
    return result, np.where(np.isinf(result), orders[best] > 0, upper)
