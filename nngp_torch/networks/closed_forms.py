"""Gaussian expectations in closed form.

Each function takes the correlation `rho` of (u, v) and their standard deviations `su` and `sv`,
which broadcast against it. None overflows or cancels for any variance that float64 holds.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from operator import attrgetter
from typing import NamedTuple

import torch
from torch import Tensor

from ..primitives.angles import Angle, AngleFunction, AnglePolynomials, complement
from ..primitives.arrays import asin_

PairFunction = Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class ClosedForm:
    """E[φ(u) φ(v)], and its derivative in the covariance, which is E[φ′(u) φ′(v)]."""

    values: PairFunction
    slopes: PairFunction
    # From 1 − |ρ| to the same of φ(u) and φ(v), to relative accuracy; NaN where it isn't known.
    gaps: PairFunction | None = None


class Term(NamedTuple):
    weight: Callable[[Tensor], Tensor]  # of a standard deviation
    function: AngleFunction


@dataclass(frozen=True)
class Separable:
    """The pair function Σ weight(su) weight(sv) function(θ), where sin θ = ρ damping(su) damping(sv).

    In this form large arrays can take fitted polynomials in place of the functions.
    """

    terms: tuple[Term, ...]
    damping: Callable[[Tensor], Tensor] | None = None  # None stands for 1

    def __call__(self, rho: Tensor, su: Tensor, sv: Tensor) -> Tensor:
        angle = Angle((rho * self.damping(su)).mul_(self.damping(sv)) if self.damping else rho)
        first, *others = self.terms
        total = (first.function(angle) * first.weight(su)).mul_(first.weight(sv))
        for weight, function in others:
            total.addcmul_(function(angle) * weight(su), weight(sv))
        return total

    @cached_property
    def polynomials(self) -> AnglePolynomials:
        return AnglePolynomials([term.function for term in self.terms], differentiated=False)

    @cached_property
    def slope_polynomials(self) -> AnglePolynomials:
        return AnglePolynomials([term.function for term in self.terms], differentiated=True)


def _two_slopes_at_unit_scale(left: float, angle: Angle) -> Tensor:
    bend = (1 - left) ** 2 / (2 * math.pi)
    slope = (angle.radians * bend).add_((1 + left) ** 2 / 4)
    return (angle.cosine * bend).addcmul_(slope, angle.sine)


def _identity_values(rho: Tensor, su: Tensor, sv: Tensor) -> Tensor:
    return (rho * su).mul_(sv)


def _two_slopes_slopes(left: float, rho: Tensor, su: Tensor, sv: Tensor) -> Tensor:
    return (1 + left) ** 2 / 4 + (1 - left) ** 2 / (2 * math.pi) * asin_(rho.clone())


@lru_cache(64)  # so that its polynomials are fitted once
def two_slopes(left: float) -> ClosedForm:
    """Slope `left` below zero and 1 above: relu at 0, abs at −1, the identity at 1."""
    bent = Separable((Term(torch.positive, partial(_two_slopes_at_unit_scale, left)),))
    values = _identity_values if left == 1 else bent
    return ClosedForm(values, partial(_two_slopes_slopes, left))


def two_slopes_quartics(at_one: float, at_minus_one: float, rho: Tensor) -> tuple[Tensor, Tensor]:
    """E[φ(u)³ φ(v)] and E[φ(u)² φ(v)²] at unit variances, from φ(±1)."""
    a, b, sine = at_one, at_minus_one, complement(rho)

    def of_relu(rho: Tensor) -> Tensor:
        angle, square = torch.acos(-rho), rho * rho
        lopsided = sine * (2 + square) + 3 * rho * angle
        return torch.stack([lopsided, 3 * sine * rho + (1 + 2 * square) * angle]) / (2 * math.pi)

    alike, unlike = (a**4 + b**4) * of_relu(rho), a * b * of_relu(-rho)
    return alike[0] + (a * a + b * b) * unlike[0], alike[1] + 2 * a * b * unlike[1]


def _in_right_angles(angle: Angle) -> Tensor:
    return angle.radians / (math.pi / 2)


def _sign_slopes(rho: Tensor, su: Tensor, sv: Tensor) -> Tensor:
    return 2 / math.pi / (complement(rho) * su * sv)


def _saturation(s: Tensor, knee: float) -> Tensor:
    return s / (s * s + knee).sqrt()


def _erf_slopes(rho: Tensor, su: Tensor, sv: Tensor) -> Tensor:
    qu, qv = su * su, sv * sv
    return 2 / math.pi * (0.25 + (qu + qv) / 2 + (su * sv * complement(rho)).square()).rsqrt()


def _gelu_damping(s: Tensor) -> Tensor:
    # The cap keeps the cosine from zero, and only acts at variances where that changes nothing.
    return _saturation(s, 1).clamp(max=1 - 2**-53)


def _gelu_weight(power: int, s: Tensor) -> Tensor:
    return (1 + s * s) ** (power / 2) / math.sqrt(2 * math.pi)


def _gelu_damped_weight(s: Tensor) -> Tensor:
    return s * _gelu_damping(s) / math.sqrt(2 * math.pi)


def _gelu_linear(angle: Angle) -> Tensor:
    return (angle.radians + math.pi / 2) * angle.sine


def _gelu_curved(angle: Angle) -> Tensor:
    return angle.sine.square() / angle.cosine


_GELU_TERMS = (
    Term(partial(_gelu_weight, 1), _gelu_linear),
    Term(partial(_gelu_weight, -1), _gelu_curved),
    Term(_gelu_damped_weight, attrgetter("cosine")),
)


def _gelu_slopes(rho: Tensor, su: Tensor, sv: Tensor) -> Tensor:
    wu, wv = 1 / (1 + su * su), 1 / (1 + sv * sv)
    damping = _saturation(su, 1) * _saturation(sv, 1)
    root = (wu + wv - wu * wv + (damping * complement(rho)).square()).sqrt()
    tangent = rho * damping / root
    curved = tangent * (wu + wv + (wu * tangent) * (wv * tangent) + wu * wv)
    return 0.25 + (torch.atan(tangent) + curved) / (2 * math.pi)


def _wave_exponent(gap: Tensor, su: Tensor, sv: Tensor) -> Tensor:
    return -(su - sv).square() / 2 - su * sv * gap


def _wave_gaps(gap: Tensor, su: Tensor, sv: Tensor) -> Tensor:
    """Where the waves are so fast that the envelope is all there is, and integrals are slow."""
    is_fast = su * sv * (1 - gap) > 40
    return torch.where(is_fast, -torch.expm1(_wave_exponent(gap, su, sv)), math.nan)


def _wave_values(odd: bool, rho: Tensor, su: Tensor, sv: Tensor) -> Tensor:
    """exp(−(su² + sv²)/2) times sinh (odd) or cosh of the covariance."""
    side = torch.ones_like(rho).copysign(rho)
    envelope = torch.exp(_wave_exponent(1 - side * rho, su, sv)) / 2
    decay = torch.expm1(-2 * side * rho * su * sv)
    return envelope * (-side * decay if odd else 2 + decay)


SIGN = ClosedForm(Separable((Term(torch.sign, _in_right_angles),)), _sign_slopes)
ERF = ClosedForm(
    Separable((Term(torch.ones_like, _in_right_angles),), partial(_saturation, knee=0.5)),
    _erf_slopes,
)
GELU = ClosedForm(Separable(_GELU_TERMS, _gelu_damping), _gelu_slopes)
SIN = ClosedForm(partial(_wave_values, True), partial(_wave_values, False), _wave_gaps)
COS = ClosedForm(partial(_wave_values, False), partial(_wave_values, True), _wave_gaps)
