"""E[f(u) g(v)] for activations without a closed form.

Mehler's series Σ c_k(s_u) c_k(s_v) ρ^k serves wherever Parseval's identity bounds its tail below
the tolerance. Two-dimensional quadrature takes the remaining pairs.
"""

import math
import threading
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...inputs import reciprocal
from ...networks.activations import Activation
from .chebyshev_interpolation import interpolated
from .pair_quadrature import Factor, integrate_pairs
from .scale_groups import scale_groups
from .single_integrals import JUMP, Sensitivities

_TERM_COUNTS = (128, 1024, 8192)
_TERMS_WORTH_A_QUADRATURE = 200  # computing this many costs as much as integrating one pair
_TERMS_AT_ONCE = 32
_MOST_WORK = 2**26  # pairs × terms; a larger crowd is quicker to interpolate


@dataclass(frozen=True)
class Coefficients:
    values: Tensor  # [terms, inputs]
    tails: Tensor  # [terms], on the CPU: the largest share of any E[φ²] left after each term
    matters: list[bool]  # false where a term vanishes by symmetry


class Expansion:
    """φ(s z) for each input's s: its norm, and its Hermite coefficients on demand."""

    def __init__(self, activation: Activation, scale: Tensor) -> None:
        self.activation, self.scale = activation, scale
        distinct, self._index = scale.unique(return_inverse=True)
        self._groups = scale_groups(activation, distinct.cpu())
        self.norm = self._for_each_input([group.norm for group in self._groups])
        self.inverse_norm = reciprocal(self.norm)
        self._coefficients: dict[int, Coefficients] = {}
        self._lock = threading.Lock()

    def _for_each_input(self, parts: list[Tensor]) -> Tensor:
        return torch.cat(parts, -1).to(self.scale.device)[..., self._index]

    @cached_property
    def sensitivities(self) -> Sensitivities:
        by_group = [torch.stack(group.sensitivities()) for group in self._groups]
        return Sensitivities(*self._for_each_input(by_group))

    def has_slope(self, slope: "Expansion") -> bool:
        """Whether `slope` accounts for all of φ's change, which it can't where φ jumps."""
        steepness = (slope.norm * self.scale * self.inverse_norm).square()
        return torch.allclose(steepness, self.sensitivities.steepness, rtol=1e-4, atol=1e-8)

    def coefficients(self, terms: int) -> Coefficients:
        with self._lock:
            if terms not in self._coefficients:
                values = self._for_each_input([group.hermite(terms) for group in self._groups])
                shares = (values * self.inverse_norm).square()
                tails = ((self.norm > 0).double() - shares.cumsum(0)).abs().amax(1)
                matters = (shares.amax(1) > 1e-24).tolist()
                self._coefficients[terms] = Coefficients(values, tails.cpu(), matters)
            return self._coefficients[terms]


def expect_product(
    f: Expansion, g: Expansion, rho: Tensor, rows: Tensor, columns: Tensor, tolerance: float
) -> Tensor:
    """E[f(u) g(v)] to `tolerance` times the two norms. `rows` and `columns` broadcast to `rho`."""
    return _by_series(f, g, rho, rows, columns, tolerance, _TERM_COUNTS)


def _by_series(
    f: Expansion,
    g: Expansion,
    rho: Tensor,
    rows: Tensor,
    columns: Tensor,
    tolerance: float,
    term_counts: tuple[int, ...],
) -> Tensor:
    left, right = f.coefficients(term_counts[0]), g.coefficients(term_counts[0])
    # After k terms the rest is at most |ρ|^k √(tail_f tail_g), by Cauchy-Schwarz.
    tails = (left.tails * right.tails).sqrt()
    reach = (tolerance / tails) ** (1 / torch.arange(1, len(tails) + 1, dtype=tails.dtype))
    least, most = rho.abs().aminmax()
    enough = (reach >= float(most)).nonzero()
    if len(enough):
        return _horner(left, right, int(enough[0]) + 1, rho, rows, columns)
    if least <= reach[-1]:  # the series serves some of the pairs
        result = _horner(left, right, len(tails), rho, rows, columns)
    else:
        result = torch.empty_like(rho)
    beyond = (rho.abs() > float(reach[-1])).nonzero(as_tuple=True)
    rho, rows, columns = rho[beyond], rows.expand_as(rho)[beyond], columns.expand_as(rho)[beyond]
    if len(term_counts) > 1 and _worth_more_terms(f.scale[rows], term_counts[1]):
        result[beyond] = _by_series(f, g, rho, rows, columns, tolerance, term_counts[1:])
    elif len(rho):
        result[beyond] = _by_quadrature(f, g, rho, rows, columns, tolerance)
    return result


def _worth_more_terms(scales: Tensor, terms: int) -> bool:
    """Not for a few pairs, which are integrated, nor for a tight crowd, which is interpolated."""
    count = len(scales)
    if count * _TERMS_WORTH_A_QUADRATURE <= terms:
        return False
    return count * terms < _MOST_WORK or bool(scales.max() > 1.1 * scales.min())


def _horner(
    left: Coefficients, right: Coefficients, terms: int, rho: Tensor, rows: Tensor, columns: Tensor
) -> Tensor:
    """Σ_k left_k right_k ρ^k over the first `terms`, from the highest power that matters down."""
    powers = [k for k in reversed(range(terms)) if left.matters[k] and right.matters[k]]
    next_lower = dict(zip(powers, [*powers[1:], 0]))
    result, small_powers = torch.zeros_like(rho), {1: rho, 2: rho * rho}
    for start in range(0, len(powers), _TERMS_AT_ONCE):
        batch = powers[start : start + _TERMS_AT_ONCE]
        index = torch.tensor(batch, device=rho.device).view(-1, *[1] * rows.ndim)
        for power, a, b in zip(batch, left.values[index, rows], right.values[index, columns]):
            result.addcmul_(a, b)
            step = power - next_lower[power]
            if step:
                result *= small_powers[step] if step in small_powers else rho**step
    return result


def _by_quadrature(
    f: Expansion, g: Expansion, rho: Tensor, rows: Tensor, columns: Tensor, tolerance: float
) -> Tensor:
    result = f.norm[rows] * g.norm[columns]
    su, sv = f.scale[rows], g.scale[columns]
    apart = torch.ones_like(rho, dtype=torch.bool)
    if f is g:  # deep ordered networks drive every pair together, and those need no integral
        drift, steepness = f.sensitivities.drift[rows], f.sensitivities.steepness[rows]
        mismatch = (su / sv).log().abs()
        chord = (drift + 1) * mismatch + (2 * steepness * (1 - rho)).sqrt()
        apart = ~(chord < math.sqrt(tolerance)) | ((steepness > JUMP) & (mismatch > 0))
    for side in (1, -1):
        part = apart & (side * rho > 0)
        if part.any():
            # Pairs near ρ = ±1 tend to come in crowds, which share most of their integrals.
            angle = (1 - rho[part].abs()).div(2).sqrt()
            points = torch.stack([angle, su[part], sv[part]], 1)
            integral = partial(_integrated, f.activation, g.activation, side)
            result[part] *= interpolated(integral, points, tolerance)
    return result


def _integrated(f: Activation, g: Activation, side: int, points: Tensor) -> Tensor:
    """E[f(u) g(v)] over the two norms, at points (√((1 − |ρ|) / 2), s_u, s_v)."""
    angle, su, sv = points.T
    u = Factor(f, su, Expansion(f, su).inverse_norm)
    v = Factor(g, side * sv, Expansion(g, sv).inverse_norm)
    value, error = integrate_pairs(torch.mul, u, v, 2 * angle.square())
    if not (error < 1e-10).all():
        raise AccuracyError(
            f"activation {f}: E[φ(u) φ(v)] does not converge; declare its kinks with "
            "Activation(fn, kinks=[...])"
        )
    return value
