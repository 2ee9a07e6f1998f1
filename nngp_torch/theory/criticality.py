"""Order, chaos and the critical line between them, over arrays of (σ_w², σ_b²)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..arguments import positive_number
from ..display import Displayed
from ..inputs import Values, as_float64
from ..networks.activations import ActivationLike, as_activation
from ..networks.layers.normalising import checked_rate
from ..torch_settings import in_any_mode
from ..workers import exact_arithmetic
from .gaussian.expectations import Expectations
from .variance_map import VarianceMap, mean_square_slope, roots

_LEAST_NUDGE = 1e-7  # of a correlation, in a finite difference
_TOLERANCE = 1e-13  # of the integrals
_MARGINAL = 1e-9  # a slope this close to 1 counts as 1
_CRITICAL = 1e-6  # the most that χ₁ may differ from 1 at a critical point


@dataclass(frozen=True)
class Phases(Displayed):
    """The fixed points of a deep network, each in the shape of the variances."""

    variance: Tensor  # q*, the fixed point of Σ_μμ; 0 or infinite if it vanishes or diverges
    correlation: Tensor  # c*, the stable fixed point of the correlation
    chi: Tensor  # χ₁ = σ_w² E[φ′²] / (1 − dropout) at q*; infinite if φ jumps
    variance_depth: Tensor  # layers for q − q* to fall by a factor e
    correlation_depth: Tensor  # the same for c − c*


def _depth(slope: Tensor) -> Tensor:
    return torch.where(slope.abs() < 1 - _MARGINAL, -1 / slope.abs().log(), math.inf)


def _chi(variances: VarianceMap, weight: Tensor, moments: Expectations, variance: Tensor) -> Tensor:
    slope, limit = mean_square_slope(moments), variances.slope_at_infinity()
    return weight * (slope if limit is None else torch.where(variance.isinf(), limit, slope))


@dataclass(frozen=True)
class _CorrelationMap:
    """c → c′ at the fixed variance. Each array has an entry for each cell of the broadcast arguments.

    `weight` is σ_w² / keep. Two inputs have masks of their own, so their covariance has plain σ_w².
    """

    moments: Expectations
    weight: Tensor
    bias: Tensor
    keep: Tensor  # 1 − dropout

    def __call__(self, c: Tensor, cells: Tensor) -> Tensor:
        weight, bias = self.weight[cells], self.bias[cells]
        product = self.keep[cells] * self.moments.values(c, cells, cells, _TOLERANCE)
        return (weight * product + bias) / (weight * self.moments.square[cells] + bias)

    def slope(self, c: Tensor, cells: Tensor) -> Tensor:
        nudge = (1e-3 * (1 - c)).clamp(min=_LEAST_NUDGE)
        above = (c + nudge).clamp(max=1)
        return (self(above, cells) - self(above - 2 * nudge, cells)) / (2 * nudge)

    def fixed_point_below_one(self, cells: Tensor, slope_at_one: Tensor) -> Tensor:
        """For cells where c = 1 is unstable or, with dropout, no fixed point."""

        def excess(c: Tensor, some: Tensor) -> Tensor:
            at, below_one = cells[some], c < 1
            moved = self(c, at)
            # Unlike c′ − c, the slope of the secant from c to 1 has no root at the unstable c = 1.
            secant = torch.where(below_one, (1 - moved) / (1 - c), slope_at_one[at].clamp(max=10))
            return torch.where(self.keep[at] < 1, c - moved, secant - 1)

        return roots(excess, self.weight.new_zeros(len(cells)), self.weight.new_ones(len(cells)))


def _phases(
    variances: VarianceMap, weight_var: Tensor, bias: Tensor, keep: Tensor, start: float
) -> Phases:
    weight = weight_var / keep  # all that one input's variance and gradients know of dropout
    log_q, variance = variances.fixed_point(weight, bias, start)
    moments, q, diverges = variances.at(log_q), log_q.exp(), variance.isinf()
    chi = _chi(variances, weight, moments, variance)
    # The correlation map's slope: at c = 1 for now, and at c* in the end.
    slope = torch.where(
        diverges, moments.steepness.clamp(max=1e300), chi * q / (weight * moments.square + bias)
    )
    # Where the variance diverges, the grid's end leaves an activation just short of linear.
    slope[diverges & ((slope - 1).abs() < 1e-3)] = 1
    correlation = torch.ones_like(q)
    decorrelating = ((slope > 1 + _MARGINAL) | (keep < 1)).nonzero()[:, 0]
    if len(decorrelating):
        correlation_map = _CorrelationMap(moments, weight, bias, keep)
        correlation[decorrelating] = correlation_map.fixed_point_below_one(decorrelating, slope)
        slope[decorrelating] = correlation_map.slope(correlation[decorrelating], decorrelating)
    variance_slope = weight * moments.square / q * moments.elasticity
    return Phases(variance, correlation, chi, _depth(variance_slope), _depth(slope))


def _checked_variances(name: str, values: Values, or_zero: bool) -> Tensor:
    tensor = as_float64(name, values).detach().cpu()
    positive_number(name, tensor.min() if tensor.numel() else None, or_zero=or_zero)
    return tensor


def _kept_share(dropout: Values) -> Tensor:
    rates = as_float64("dropout", dropout).detach().cpu()
    for rate in rates.unique().tolist():
        checked_rate("dropout", rate)
    return 1 - rates


def _broadcast(**arrays: Tensor) -> tuple[Tensor, ...]:
    try:
        return torch.broadcast_tensors(*arrays.values())
    except RuntimeError as error:
        shapes = ", ".join(str(list(each.shape)) for each in arrays.values())
        raise ValueError(f"{', '.join(arrays)} must broadcast; got shapes {shapes}") from error


@in_any_mode
def phases(
    activation: ActivationLike,
    weight_var: Values,
    bias_var: Values = 0.0,
    start: float = 1.0,
    dropout: Values = 0.0,
) -> Phases:
    """Where a deep network of identical dense layers goes.

    activation: a name or an elementwise function.
    weight_var, bias_var: σ_w² and σ_b².
    start: the variance of the first layer's h.
    dropout: the rate of a `Dropout` after every activation.

    The variances and `dropout` broadcast, and each result has their shape.
    """
    weight, bias, keep = _broadcast(
        weight_var=_checked_variances("weight_var", weight_var, or_zero=False),
        bias_var=_checked_variances("bias_var", bias_var, or_zero=True),
        dropout=_kept_share(dropout),
    )
    start = positive_number("start", start)
    with exact_arithmetic():
        variances = VarianceMap(as_activation(activation))
        flat = _phases(variances, weight.flatten(), bias.flatten(), keep.flatten(), start)
    return Phases(**{name: each.view(weight.shape) for name, each in vars(flat).items()})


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
def critical_weight_var(
    activation: ActivationLike, bias_var: Values = 0.0, start: float = 1.0, dropout: Values = 0.0
) -> Tensor:
    """The least σ_w² with χ₁ = 1 at the q* reached from `start`; NaN if there is none.

    The arguments are those of `phases`, and the result has the shape of `bias_var` and `dropout`.
    """
    given, keep = _broadcast(
        bias_var=_checked_variances("bias_var", bias_var, or_zero=True),
        dropout=_kept_share(dropout),
    )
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
    return keep * torch.where(least.isfinite(), least, math.nan).view(given.shape)
