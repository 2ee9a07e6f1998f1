"""Order, chaos and the critical line between them, over arrays of (σ_w², σ_b²)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..arguments import positive_number
from ..inputs import as_float64
from ..networks.activations import as_activation
from ..torch_settings import in_any_mode
from ..workers import exact_arithmetic
from .gaussian.expectations import Expectations
from .variance_map import VarianceMap, mean_square_slope, roots

_TOLERANCE = 1e-13  # of the integrals
_MARGINAL = 1e-9  # a slope this close to 1 counts as 1
_CRITICAL = 1e-6  # the most that χ₁ may differ from 1 at a critical point


@dataclass(frozen=True)
class Phases:
    variance: Tensor  # q*, the fixed point of Σ_μμ; 0 or infinite if it vanishes or diverges
    correlation: Tensor  # c*, the stable fixed point of the correlation
    chi: Tensor  # χ₁ = σ_w² E[φ′²] at q*; infinite if φ jumps
    variance_depth: Tensor  # layers for q − q* to fall by a factor e
    correlation_depth: Tensor  # the same for c − c*


def _depth(slope: Tensor) -> Tensor:
    return torch.where(slope.abs() < 1 - _MARGINAL, -1 / slope.abs().log(), math.inf)


def _chi(variances: VarianceMap, weight: Tensor, moments: Expectations, variance: Tensor) -> Tensor:
    slope, limit = mean_square_slope(moments), variances.slope_at_infinity()
    return weight * (slope if limit is None else torch.where(variance.isinf(), limit, slope))


def _chaotic_correlation(
    moments: Expectations, weight: Tensor, bias: Tensor, slope_at_one: Tensor, cells: Tensor
) -> tuple[Tensor, Tensor]:
    """For these cells, the correlation map's fixed point below 1, and its slope there."""

    def step(c: Tensor, at: Tensor) -> Tensor:
        covariance = weight[at] * moments.values(c, at, at, _TOLERANCE) + bias[at]
        return covariance / (weight[at] * moments.square[at] + bias[at])

    def excess_slope(c: Tensor, some: Tensor) -> Tensor:
        """Of the secant from c to 1. Unlike step(c) − c, it has no root at the unstable c = 1."""
        at = cells[some]
        secant = (1 - step(torch.where(c < 1, c, 0.0), at)) / (1 - c)
        return torch.where(c < 1, secant, slope_at_one[at].clamp(max=10)) - 1

    c = roots(excess_slope, weight.new_zeros(len(cells)), weight.new_ones(len(cells)))
    nudge = 1e-3 * (1 - c)
    return c, (step(c + nudge, cells) - step(c - nudge, cells)) / (2 * nudge)


def _phases(variances: VarianceMap, weight: Tensor, bias: Tensor, start: float) -> Phases:
    log_q, variance = variances.fixed_point(weight, bias, start)
    moments, q, diverges = variances.at(log_q), log_q.exp(), variance.isinf()
    chi = _chi(variances, weight, moments, variance)
    # The correlation map's slope: at c = 1 for now, and at c* in the end.
    slope = torch.where(
        diverges, moments.steepness.clamp(max=1e300), chi * q / (weight * moments.square + bias)
    )
    # Where the variance diverges, the grid's end leaves an activation just short of linear.
    slope[diverges & ((slope - 1).abs() < 1e-3)] = 1
    correlation, chaotic = torch.ones_like(q), (slope > 1 + _MARGINAL).nonzero()[:, 0]
    if len(chaotic):
        correlation[chaotic], slope[chaotic] = _chaotic_correlation(
            moments, weight, bias, slope, chaotic
        )
    variance_slope = weight * moments.square / q * moments.elasticity
    return Phases(variance, correlation, chi, _depth(variance_slope), _depth(slope))


def _checked_variances(name: str, values: Any, or_zero: bool) -> Tensor:
    tensor = as_float64(name, values).detach().cpu()
    positive_number(name, tensor.min() if tensor.numel() else None, or_zero=or_zero)
    return tensor


@in_any_mode
def phases(activation: Any, weight_var: Any, bias_var: Any = 0.0, start: float = 1.0) -> Phases:
    """Where a deep network goes from the variance `start`. The two variances broadcast."""
    weight, bias = torch.broadcast_tensors(
        _checked_variances("weight_var", weight_var, or_zero=False),
        _checked_variances("bias_var", bias_var, or_zero=True),
    )
    with exact_arithmetic():
        variances = VarianceMap(as_activation(activation))
        flat = _phases(variances, weight.flatten(), bias.flatten(), positive_number("start", start))
    return Phases(*(each.view(weight.shape) for each in vars(flat).values()))


def _candidates(variances: VarianceMap, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Every σ_w² that has χ₁ = 1 at some finite fixed point, and the index of its σ_b².

    Each q is such a fixed point for one pair: σ_w² = 1 / E[φ′²] and σ_b² = q − σ_w² E[φ²].
    """

    def excess_bias(moments: Expectations, wanted: Tensor) -> Tensor:
        """That σ_b² less the wanted one, in units of q."""
        return 1 - (moments.square / mean_square_slope(moments) + wanted) / moments.scale.square()

    table = excess_bias(variances.table, bias[:, None])
    left, right = table[:, :-1], table[:, 1:]
    crosses = (left * right <= 0) & ((left - right).abs() > 10 * _TOLERANCE)
    cells, place = crosses.nonzero().unbind(1)
    log_q = roots(
        lambda t, some: excess_bias(variances.at(t), bias[cells[some]]),
        variances.grid[place],
        variances.grid[place + 1],
    )
    # q = 0 is no crossing, and is a candidate for every σ_b².
    log_q = torch.cat([log_q, variances.grid[0].expand(len(bias))])
    weight = 1 / mean_square_slope(variances.at(log_q))
    return weight, torch.cat([cells, torch.arange(len(bias))])


@in_any_mode
def critical_weight_var(activation: Any, bias_var: Any = 0.0, start: float = 1.0) -> Tensor:
    """For each σ_b², the least σ_w² with χ₁ = 1 at the q* reached from `start`; NaN if there is none."""
    given = _checked_variances("bias_var", bias_var, or_zero=True)
    bias, start = given.flatten(), positive_number("start", start)
    with exact_arithmetic():
        variances = VarianceMap(as_activation(activation))
        least = torch.full_like(bias, math.inf)
        weight, cells = _candidates(variances, bias)
        usable = (weight > 0) & weight.isfinite()
        weight, cells = weight[usable], cells[usable]
        if len(weight):
            log_q, variance = variances.fixed_point(weight, bias[cells], start)
            chi = _chi(variances, weight, variances.at(log_q), variance)
            reached = (chi - 1).abs() < _CRITICAL
            least.scatter_reduce_(0, cells[reached], weight[reached], "amin")
        # χ₁ may also come to 1 just as q* diverges, as it does for softplus.
        slope = variances.slope_at_infinity()
        if slope is not None:
            just_above = torch.full_like(bias, (1 + _CRITICAL) / slope)
            diverges = variances.fixed_point(just_above, bias, start)[1].isinf()
            least = torch.where(diverges & least.isinf(), 1 / slope, least)
    return torch.where(least.isfinite(), least, math.nan).view(given.shape)
