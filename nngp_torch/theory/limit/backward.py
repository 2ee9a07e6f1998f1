"""The limit of the backward kernels G^ℓ = δ^ℓ δ^ℓᵀ.

G^ℓ is the NTK of parameters that are added to h^ℓ. The NTK is linear in their variance, so one pass
of the rules and one of autograd back through them give every layer's G.
"""

import math
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from ...networks.activations import Activation
from ...networks.program.program import Program
from ..gaussian.expectations import expectations
from .backward_plan import backward_plan
from .limit_values import LimitValues
from .pair_pass import PairPass
from .pairs import Pairs
from .rules.backward import ActivationSlopes
from .rules.base import Rule
from .rules.nonlinear import Activate, Rescale
from .statistics import Moments, Statistics


def backward_limit(program: Program, x: Tensor) -> Tensor:
    """G¹ … Gᴸ [L, P, P]."""
    program = program.unmerged().with_numbers()
    program = program.with_affines(lambda affine: replace(affine, trainable=False))
    plan = backward_plan(program)
    values = LimitValues(program, plan.rules, [plan.readout], x.detach())
    result = values.matrices(_BackwardTiles(values.pair_pass), program.depth)
    if not math.isfinite(result.sum()):
        raise ValueError("the gradients overflow float64's range; reduce depth or weight_var")
    return result


class _BackwardTiles:
    def __init__(self, pair_pass: PairPass) -> None:
        self._pass = pair_pass
        self._statistics = _with_slopes_at_zero(pair_pass.statistics, pair_pass.schedule.rules)
        self._places = [each.neurons for each in self._statistics.program.observations[1:]]

    def __call__(self, pairs: Pairs) -> Tensor:
        shape = torch.broadcast_shapes(pairs.rows.shape, pairs.columns.shape)
        zeros = self._statistics.x.new_zeros(shape)
        added_variances = {place: zeros.detach().requires_grad_() for place in self._places}
        with torch.enable_grad():
            tangent = self._pass.tangent(
                pairs, replace(self._statistics, added_variances=added_variances)
            )[0]
            if not tangent.requires_grad:  # no layer reaches the readout
                return zeros.expand(len(self._places), *shape)
            wanted = [added_variances[place] for place in self._places]
            return torch.stack(torch.autograd.grad(tangent.sum(), wanted, materialize_grads=True))


def _with_slopes_at_zero(statistics: Statistics, rules: list[Rule]) -> Statistics:
    """Where h is exactly zero so is its NTK, and plain statistics skip the slope. G needs it."""
    moments, gains = dict(statistics.moments), dict(statistics.gains)
    for rule in rules:
        if isinstance(rule, Activate) and not isinstance(rule, ActivationSlopes):
            scale = statistics.variances[rule.sources[0]].clamp(min=0).sqrt().flatten()
            if not scale.all():
                moments[rule.slot] = _PartlyZero(moments[rule.slot], rule.activation, scale)
        elif isinstance(rule, Rescale):
            gains[rule.slot] = gains[rule.slot].where(gains[rule.slot] > 0, (rule.eps or 1) ** -0.5)
    return replace(statistics, moments=moments, gains=gains)


class _PartlyZero:
    """`Moments` in which E[φ′(u) φ′(v)] is φ′(0) E[φ′(v)] where u has no variance."""

    def __init__(self, moments: Moments, activation: Activation, scale: Tensor) -> None:
        self._moments, self._is_zero = moments, scale == 0
        self._mean_slope = activation.derivative(torch.zeros_like(scale))
        if scale.any():
            others = expectations(activation.derivative, scale[~self._is_zero])
            self._mean_slope[~self._is_zero] = others.mean
        self.avoids_diagonal, self.product = moments.avoids_diagonal, moments.product
        self.square = moments.square

    @property
    def mean(self) -> Tensor:
        return self._moments.mean

    @cached_property
    def square_slope(self) -> Tensor:
        return self._mean_slope.square().where(self._is_zero, self._moments.square_slope)

    def slope_product(
        self, covariance: Tensor, rows: Tensor, columns: Tensor, tolerance: float
    ) -> Tensor:
        independent = self._mean_slope[rows] * self._mean_slope[columns]
        usual = self._moments.slope_product(covariance, rows, columns, tolerance)
        return independent.where(self._is_zero[rows] | self._is_zero[columns], usual)
