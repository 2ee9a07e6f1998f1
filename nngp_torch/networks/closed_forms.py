"""Gaussian expectations in closed form.

Each function takes the correlation `rho` of (u, v) and their standard deviations `su` and `sv`,
which broadcast against it. None overflows or cancels for any variance that float64 holds.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..primitives.arrays import asin_, sqrt_

PairFunction = Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class ClosedForm:
    """E[φ(u) φ(v)], and its derivative in the covariance, which is E[φ′(u) φ′(v)]."""

    values: PairFunction
    slopes: PairFunction


def _sine(cosine: Tensor) -> Tensor:
    # 1 − ρ² would lose the digits that matter near ρ = ±1.
    return sqrt_((1 - cosine).mul_(1 + cosine))


def _two_slopes_values(left: float, rho: Tensor, su: Tensor, sv: Tensor) -> Tensor:
    if left == 1:
        return (rho * su).mul_(sv)
    bend, sine = (1 - left) ** 2 / (2 * math.pi), _sine(rho)
    angle = asin_(rho.clone()).add_(math.pi / 2 + left / bend)
    return (sine.addcmul_(rho, angle) * (bend * su)).mul_(sv)


def _two_slopes_slopes(left: float, rho: Tensor, su: Tensor, sv: Tensor) -> Tensor:
    return (1 + left) ** 2 / 4 + (1 - left) ** 2 / (2 * math.pi) * asin_(rho.clone())


def two_slopes(left: float) -> ClosedForm:
    """Slope `left` below zero and 1 above: relu at 0, abs at −1, the identity at 1."""
    return ClosedForm(partial(_two_slopes_values, left), partial(_two_slopes_slopes, left))


def two_slopes_quartics(at_one: float, at_minus_one: float, rho: Tensor) -> tuple[Tensor, Tensor]:
    """E[φ(u)³ φ(v)] and E[φ(u)² φ(v)²] at unit variances, from φ(±1)."""
    a, b, sine = at_one, at_minus_one, _sine(rho)

    def of_relu(rho: Tensor) -> Tensor:
        angle, square = torch.acos(-rho), rho * rho
        lopsided = sine * (2 + square) + 3 * rho * angle
        return torch.stack([lopsided, 3 * sine * rho + (1 + 2 * square) * angle]) / (2 * math.pi)

    alike, unlike = (a**4 + b**4) * of_relu(rho), a * b * of_relu(-rho)
    return alike[0] + (a * a + b * b) * unlike[0], alike[1] + 2 * a * b * unlike[1]


def _sign_values(rho: Tensor, su: Tensor, sv: Tensor) -> Tensor:
    return asin_(rho.clone()) / (math.pi / 2) * su.sign() * sv.sign()


def _sign_slopes(rho: Tensor, su: Tensor, sv: Tensor) -> Tensor:
    return 2 / math.pi / (_sine(rho) * su * sv)


def _saturation(s: Tensor, knee: float) -> Tensor:
    return s / (s * s + knee).sqrt()


def _erf_values(rho: Tensor, su: Tensor, sv: Tensor) -> Tensor:
    return asin_((rho * _saturation(su, 0.5)).mul_(_saturation(sv, 0.5))).mul_(2 / math.pi)


def _erf_slopes(rho: Tensor, su: Tensor, sv: Tensor) -> Tensor:
    qu, qv = su * su, sv * sv
    return 2 / math.pi * (0.25 + (qu + qv) / 2 + (su * sv * _sine(rho)).square()).rsqrt()


def _gelu_values(rho: Tensor, su: Tensor, sv: Tensor) -> Tensor:
    # The cap keeps the root from zero, and only acts at variances where that changes nothing.
    damping = _saturation(su, 1).clamp(max=1 - 2**-53) * _saturation(sv, 1).clamp(max=1 - 2**-53)
    damped = rho * damping
    root = sqrt_(torch.addcmul(rho.new_ones(()), damped, damped, value=-1))
    curved = (damped * (1 / (1 + su * su))).mul_(1 / (1 + sv * sv))
    total = asin_(damped).add_(math.pi / 2).addcdiv_(curved, root).mul_(rho)
    return total.addcmul_(damping, root).mul_(su / (2 * math.pi)).mul_(sv)


def _gelu_slopes(rho: Tensor, su: Tensor, sv: Tensor) -> Tensor:
    wu, wv = 1 / (1 + su * su), 1 / (1 + sv * sv)
    damping = _saturation(su, 1) * _saturation(sv, 1)
    root = (wu + wv - wu * wv + (damping * _sine(rho)).square()).sqrt()
    tangent = rho * damping / root
    curved = tangent * (wu + wv + (wu * tangent) * (wv * tangent) + wu * wv)
    return 0.25 + (torch.atan(tangent) + curved) / (2 * math.pi)


def _wave_values(odd: bool, rho: Tensor, su: Tensor, sv: Tensor) -> Tensor:
    """exp(−(su² + sv²)/2) times sinh (odd) or cosh of the covariance."""
    side = torch.ones_like(rho).copysign(rho)
    envelope = torch.exp(-(su - sv).square() / 2 - su * sv * (1 - side * rho)) / 2
    decay = torch.expm1(-2 * side * rho * su * sv)
    return envelope * (-side * decay if odd else 2 + decay)


SIGN = ClosedForm(_sign_values, _sign_slopes)
ERF = ClosedForm(_erf_values, _erf_slopes)
GELU = ClosedForm(_gelu_values, _gelu_slopes)
SIN = ClosedForm(partial(_wave_values, True), partial(_wave_values, False))
COS = ClosedForm(partial(_wave_values, False), partial(_wave_values, True))
