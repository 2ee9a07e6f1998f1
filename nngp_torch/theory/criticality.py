"""Fixed points of the recursion at infinite depth, over arrays of (σ_w², σ_b²)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..arguments import AccuracyError, positive_number
from ..inputs import as_float64
from ..networks.activations import Activation, as_activation
from ..workers import exact_arithmetic
from .expectations import Expectations, expectations

_LEAST, _MOST = -16, 8  # decades of variance; beyond them it has vanished or diverged
_TOLERANCE = 1e-13


@dataclass(frozen=True)
class Phases:
    variance: Tensor  # q*, the fixed point of Σ_μμ; 0 or infinite if it vanishes or diverges
    correlation: Tensor  # c*, the stable fixed point of the correlation
    chi: Tensor  # χ₁ = σ_w² E[φ′²] at q*; infinite if φ jumps
    variance_depth: Tensor  # layers for q − q* to fall by a factor e
    correlation_depth: Tensor  # the same for c − c*


def _roots(f: Callable[[Tensor], Tensor], a: Tensor, b: Tensor, fa: Tensor, fb: Tensor) -> Tensor:
    """Roots of an elementwise f in brackets [a, b], by the Illinois method; b if f keeps its sign."""
    for _ in range(60):
        open_ = (fa * fb < 0) & ((a - b).abs() > 1e-11) & (fb.abs() > 1e-14)
        if not open_.any():
            break
        c = torch.where(open_, (a * fb - b * fa) / (fb - fa), b)
        fc = f(c)
        crossed = open_ & (fc * fb < 0)
        a, fa, b, fb = torch.where(crossed, b, a), torch.where(crossed, fb, fa / 2), c, fc
    return b


class _Maps:
    """An activation's moments as functions of log q, tabulated to bracket the roots."""

    def __init__(self, activation: Activation) -> None:
        self._activation = activation
        for most in range(_MOST, -1, -1):  # as far up as the integrals can be done
            self.grid = (
                torch.arange(8 * _LEAST, 8 * most + 1, dtype=torch.float64) * math.log(10) / 8
            )
            try:
                self.table = self.at(self.grid)
                break
            except AccuracyError:
                if not most:
                    raise

    def at(self, log_q: Tensor) -> Expectations:
        return expectations(self._activation, (log_q / 2).exp())

    def fixed_variance(self, weight: Tensor, bias: Tensor, start: float) -> tuple[Tensor, Tensor]:
        """log q at the first fixed point in the direction of flow, or at the table's end; and q*."""

        def growth(square: Tensor, log_q: Tensor) -> Tensor:
            return (weight[:, None] * square + bias[:, None]).log() - log_q

        origin = weight.new_tensor([math.log(start)])
        initial = growth(self.at(origin).square, origin)
        side, table = initial.sign(), growth(self.table.square, self.grid)
        distance = (self.grid - origin) * side
        distance = torch.where((distance > 0) & (table * side < -1e-14), distance, math.inf)
        found, place = distance.isfinite().any(1), distance.argmin(1, keepdim=True)
        before = (place - side.long()).clamp(0, len(self.grid) - 1)
        straddles = (self.grid[before] - origin) * side <= 0
        a = torch.where(straddles, origin, self.grid[before])[:, 0]
        fa = torch.where(straddles, initial, table.gather(1, before))[:, 0] * found
        end = torch.where(side[:, 0] > 0, self.grid[-1], self.grid[0])
        b = torch.where(found, self.grid[place[:, 0]], end)
        log_q = _roots(
            lambda t: growth(self.at(t).square[:, None], t[:, None])[:, 0],
            a,
            b,
            fa,
            table.gather(1, place)[:, 0],
        )
        still = initial[:, 0].abs() < 1e-14
        log_q = torch.where(still, origin, log_q)
        return log_q, torch.where(
            found | still, log_q.exp(), torch.where(side[:, 0] > 0, math.inf, 0.0)
        )


def _mean_square_slope(moments: Expectations) -> Tensor:
    slope = moments.steepness * moments.square / moments.scale.square()
    return torch.where(moments.jumps, math.inf, slope)


def _depth(slope: Tensor) -> Tensor:
    return torch.where(slope.abs() < 1 - 1e-9, -1 / slope.abs().log(), math.inf)


def _phases(maps: _Maps, weight: Tensor, bias: Tensor, start: float) -> Phases:
    log_q, variance = maps.fixed_variance(weight, bias, start)
    moments, cells = maps.at(log_q), torch.arange(len(weight))
    following, q = weight * moments.square + bias, log_q.exp()
    chi = weight * _mean_square_slope(moments)
    slope_at_one = torch.where(
        variance.isinf(), moments.steepness.clamp(max=1e300), chi * q / following
    )
    # Where the variance diverges, the table's end leaves an activation just short of linear.
    slope_at_one[variance.isinf() & ((slope_at_one - 1).abs() < 1e-3)] = 1
    chaotic, correlation, slope = slope_at_one > 1 + 1e-9, torch.ones_like(q), slope_at_one.clone()
    if chaotic.any():
        cells, w, b, norm = cells[chaotic], weight[chaotic], bias[chaotic], following[chaotic]

        def step(c: Tensor) -> Tensor:
            return (w * moments.values(c, cells, cells, _TOLERANCE) + b) / norm

        # Dividing by 1 − c removes the unstable root at 1.
        zero, excess = torch.zeros_like(w), (slope_at_one[chaotic] - 1).clamp(max=10)
        c = _roots(lambda c: (1 - step(c)) / (1 - c) - 1, zero + 1, zero, excess, -step(zero))
        nudge = 1e-3 * (1 - c)
        correlation[chaotic], slope[chaotic] = c, (step(c + nudge) - step(c - nudge)) / (2 * nudge)
    variance_slope = weight * moments.square / q * moments.elasticity
    return Phases(variance, correlation, chi, _depth(variance_slope), _depth(slope))


def _variances(name: str, values: Any, or_zero: bool) -> Tensor:
    tensor = as_float64(name, values).detach().cpu()
    positive_number(name, tensor.min() if tensor.numel() else None, or_zero=or_zero)
    return tensor


def phases(activation: Any, weight_var: Any, bias_var: Any = 0.0, start: float = 1.0) -> Phases:
    """Where a deep network goes from the variance `start`. The two variances broadcast."""
    weight, bias = torch.broadcast_tensors(
        _variances("weight_var", weight_var, False), _variances("bias_var", bias_var, True)
    )
    with exact_arithmetic():
        maps = _Maps(as_activation(activation))
        flat = _phases(maps, weight.flatten(), bias.flatten(), positive_number("start", start))
    return Phases(*(each.view(weight.shape) for each in vars(flat).values()))


def critical_weight_var(activation: Any, bias_var: Any = 0.0, start: float = 1.0) -> Tensor:
    """The σ_w² at which χ₁ = 1, for each σ_b²; NaN where there is none."""
    given = _variances("bias_var", bias_var, True)
    bias = given.flatten()
    with exact_arithmetic():
        maps = _Maps(as_activation(activation))

        def critical_bias(moments: Expectations) -> Tensor:
            return moments.scale.square() - moments.square / _mean_square_slope(moments)

        # Each q is the fixed point of one critical pair; find the q that has the wanted σ_b².
        table = critical_bias(maps.table) - bias[:, None]
        crossing = (table[:, 1:] > 0) & (table[:, :-1] <= 0) & (bias[:, None] > 0)
        place = crossing.int().argmax(1, keepdim=True)
        fa, fb = table.gather(1, place)[:, 0] * crossing.any(1), table.gather(1, place + 1)[:, 0]
        a, b = maps.grid[place[:, 0]], maps.grid[place[:, 0] + 1]
        log_q = _roots(lambda t: critical_bias(maps.at(t)) - bias, a, b, fa, fb)
        weight = 1 / _mean_square_slope(maps.at(log_q))
        exists = (weight > 0) & (weight < 1e8)
        weight = torch.where(exists, weight, 1.0)
        reached = maps.at(maps.fixed_variance(weight, bias, positive_number("start", start))[0])
        exists &= (weight * _mean_square_slope(reached) - 1).abs() < 1e-6
    return torch.where(exists, weight, math.nan).view(given.shape)
