"""The map q → σ_w² E[φ²] + σ_b² of one input's variance, and where it leads at infinite depth."""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize.elementwise import find_root
from torch import Tensor

from ..arguments import AccuracyError
from ..networks.activations import Activation
from .gaussian.expectations import Expectations, expectations

_LEAST, _MOST = -16, 8  # decades of variance; beyond them it has vanished or diverged
_PER_DECADE = 8
_STILL = 1e-14  # a smaller change of log q in one layer is rounding


def roots(f: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """A root between each a[i] and b[i], where `f(x, cells)` evaluates the functions `cells` at x.

    Where rounding has moved a root just outside its bracket, it is the nearer end.
    """
    if not len(a):
        return a
    found = find_root(
        lambda x, cells: f(torch.tensor(x), torch.tensor(cells).long()).numpy(),
        (torch.minimum(a, b).numpy(), torch.maximum(a, b).numpy()),
        args=(np.arange(len(a)),),
        tolerances={"xatol": 1e-12, "fatol": 1e-15},
    )
    nearer_end = np.where(abs(found.f_bracket[0]) < abs(found.f_bracket[1]), *found.bracket)
    return torch.from_numpy(np.where(found.success, found.x, nearer_end))


def mean_square_slope(moments: Expectations) -> Tensor:
    """E[φ′²]; infinite if φ jumps."""
    slope = moments.steepness * moments.square / moments.scale.square()
    return torch.where(moments.jumps, math.inf, slope)


class VarianceMap:
    """An activation's moments as functions of log q, with a `table` on a `grid` to bracket roots."""

    def __init__(self, activation: Activation) -> None:
        self._activation = activation
        steps = torch.arange(_PER_DECADE * _LEAST, _PER_DECADE * _MOST + 1, dtype=torch.float64)
        self.grid = steps * math.log(10) / _PER_DECADE
        try:
            self.table = self.at(self.grid)
        except AccuracyError:
            # Leave out the variances at which φ overflows, oscillates too fast or is all but silent.
            doable = [part for part in self.grid.split(_PER_DECADE) if self._is_doable(part)]
            if len(doable) < 3:
                raise
            self.grid = torch.cat(doable)
            self.table = self.at(self.grid)

    def _is_doable(self, log_q: Tensor) -> bool:
        try:
            self.at(log_q)
        except AccuracyError:
            return False
        return True

    def at(self, log_q: Tensor) -> Expectations:
        return expectations(self._activation, (log_q / 2).exp())

    def slope_at_infinity(self) -> float | None:
        """The limit of E[φ′²] for an activation that is linear far from zero; None for any other."""
        last = [-1, -1 - _PER_DECADE // 2, -1 - _PER_DECADE, -1 - 3 * _PER_DECADE // 2]
        slopes = mean_square_slope(self.table)[last]
        if not ((slopes / slopes[0] - 1).abs() < 0.05).all():
            return None
        # It is a power series in 1 / √q.
        inverse_roots = ((self.grid[-1] - self.grid[last]) / 2).exp()
        change = np.polynomial.polynomial.polyfit(inverse_roots, slopes - slopes[0], len(last) - 1)
        return float(slopes[0] + change[0])

    def fixed_point(self, weight: Tensor, bias: Tensor, start: float) -> tuple[Tensor, Tensor]:
        """log q at the first fixed point in the direction of flow, or at the grid's end; and q*."""

        def growth(square: Tensor, log_q: Tensor, cells: Tensor) -> Tensor:
            """The change of log q in one layer."""
            return (weight[cells] * square + bias[cells]).log() - log_q

        cells, origin = torch.arange(len(weight)), weight.new_tensor([math.log(start)])
        initial = growth(self.at(origin).square, origin, cells)
        still, rising = initial.abs() < _STILL, initial > 0
        direction = initial.sign()[:, None]
        ahead = (self.grid - origin) * direction
        turned_back = growth(self.table.square, self.grid, cells[:, None]) * direction < -_STILL
        distance, place = torch.where((ahead > 0) & turned_back, ahead, math.inf).min(1)
        found = distance.isfinite() & ~still

        log_q = torch.where(still, origin, torch.where(rising, self.grid[-1], self.grid[0]))
        # The root lies between `place` and the point before it, and not behind the start.
        searched, place = cells[found], place[found]
        before = (place - direction[found, 0].long()).clamp(0, len(self.grid) - 1)
        is_ahead = (ahead[searched, before] > 0) & (before != place)
        near, far = torch.where(is_ahead, self.grid[before], origin), self.grid[place]
        log_q[found] = roots(
            lambda t, some: growth(self.at(t).square, t, searched[some]), near, far
        )
        return log_q, torch.where(found | still, log_q.exp(), torch.where(rising, math.inf, 0.0))
