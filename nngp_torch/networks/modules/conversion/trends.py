"""The limit of a number that is known at a few widths, as a power of N times a ratio of polynomials."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_EXACT, _FLOAT32 = 1e-12, 5e-7
_POWERS = 0, -1, 1, -2, 2


class Trend(NamedTuple):
    """The number is limit + drift / N + …; a drift is infinite if the number arrives more slowly."""

    limit: float
    drift: float = 0.0


def _of_a_power(power: float, leading: float, next_term: float = 0.0) -> Trend:
    if abs(power) < 1e-6:
        return Trend(leading, next_term)
    if power > 0:
        return Trend(math.inf)
    return Trend(0.0, leading if abs(power + 1) < 1e-6 else math.inf if power > -1 else 0.0)


def trend_of(widths: Sequence[int], values: Sequence[float]) -> Trend | None:
    """None if no form fits them with a value to spare."""
    n, f = np.array(widths, float), np.array(values, float)
    if np.allclose(f, f[0], rtol=_EXACT, atol=0):
        return Trend(values[0])
    if not (f * f[0] > 0).all():
        return None
    power = math.log(f[-1] / f[0]) / math.log(n[-1] / n[0])
    if np.allclose(f, f[0] * (n / n[0]) ** power, rtol=_EXACT, atol=0):
        return _of_a_power(power, f[0] * n[0] ** -round(power))
    for degree in range(1, len(n) // 2):
        for whole in _POWERS:
            if terms := _rational(n[0] / n, f / n**whole, degree):
                return _of_a_power(whole, terms[0], terms[1] * n[0])
    leading = f / n ** round(power)
    if np.allclose(leading, leading[0], rtol=_FLOAT32, atol=0):  # the module rounded it
        return _of_a_power(round(power), float(leading.mean()))
    return None


def _rational(h: np.ndarray, g: np.ndarray, degree: int) -> tuple[float, float] | None:
    """g(0) and g′(0), if g is a ratio of polynomials of this degree, and g(0) isn't 0."""
    unit, powers = g[0], h[:, None] ** np.arange(degree + 1)
    g = g / unit
    terms = np.hstack([powers, -g[:, None] * powers[:, 1:]])
    fit = np.linalg.lstsq(terms, g, rcond=None)[0]
    if abs(terms @ fit - g).max() > 1e-14 * abs(g).max() or not 1e-6 < fit[0] < 1e6:
        return None
    return float(unit * fit[0]), float(unit * (fit[1] - fit[0] * fit[degree + 1]))
