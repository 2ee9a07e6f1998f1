"""E[f(u) g(v)] for activations without a closed form.

Mehler's series Σ c_k(s_u) c_k(s_v) ρ^k serves wherever Parseval's identity bounds its tail below
the tolerance. Quadrature takes the remaining pairs.
"""

import math
import threading
from functools import cached_property, partial

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...inputs import reciprocal
from ...networks.activations import Activation
from ...primitives.arrays import is_worth_compiling
from ...primitives.power_series import PowerSeries
from .chebyshev_interpolation import ChebyshevBox, interpolated, symmetric_box
from .hermite_coefficients import Coefficients
from .pair_quadrature import Factor, integrate_pairs
from .scale_groups import hermite_pieces, scale_groups
from .single_integrals import JUMP, Sensitivities
from .smoothed_quadrature import integrate_smoothed, is_worth_tables

_TERM_COUNTS = (128, 400, 1024, 8192)
_TERMS_WORTH_A_QUADRATURE = 200  # computing this many costs as much as integrating one pair
_CHEAP_TERMS = 1024  # so many cost less than getting ready to integrate
_MOST_WORK = 2**26  # pairs × terms; a larger crowd is quicker to interpolate
_MOST_COEFFICIENTS = 2**21  # that are made at once for one side of some pairs
_FEW = 1 / 32  # of the pairs
_PAIRS_WORTH_TABLES = 8  # of the smoothed activation
_TABLE_ERROR = 2e-12  # for their bound, which lets no errors cancel and is some 100 times too high
_CROWD = 2**11  # pairs that repay a shared box
_BOX_STEP, _BOX_ANGLE = 1 / 64, 0.3  # between boxes in log s, and their extent in √((1 − ρ) / 2)


class _Mehler:
    """The series of two functions, and its `reach`, the largest |ρ| at which it meets the tolerance."""

    def __init__(self, left: Coefficients, right: Coefficients, tolerance: float) -> None:
        self._left, self._right = left, right
        # After k terms the rest is at most |ρ|^k √(tail_f tail_g), by Cauchy-Schwarz.
        tails = (left.tails * right.tails).sqrt()
        terms = torch.arange(1, len(tails) + 1, dtype=tails.dtype, device="cpu")
        reach = ((tolerance / tails) ** (1 / terms)).cummax(0).values
        powers = (left.matters & right.matters).nonzero()[:, 0].tolist()
        self._series, self.reach = PowerSeries(powers, reach.numpy()), float(reach[-1])
        # As they do for a smooth function; after a kink they fall as a low power.
        self.tails_fall_fast = bool(tails[-1] < 0.1 * tails[len(tails) // 2])

    def total(self, rho: Tensor, rows: Tensor, columns: Tensor, size: float) -> Tensor:
        """Where no |ρ| exceeds `size`."""
        powers, count = self._series.powers, self._series.count(size)
        at_once = max(1, _MOST_COEFFICIENTS // max(1, count))
        if rho.ndim == 1 and rho.shape == rows.shape == columns.shape and len(rho) > at_once:
            parts = zip(*(each.split(at_once) for each in (rho, rows, columns)))
            return torch.cat([self.total(some, u, v, size) for some, u, v in parts])
        left, rows = self._left.factors(powers, count, rows)
        right, columns = self._right.factors(powers, count, columns)
        return self._series.total(rho, left, right, rows, columns, count)


class Expansion:
    """φ(s z) for each input's s: its norm, and its Hermite coefficients on demand."""

    def __init__(self, activation: Activation, scale: Tensor) -> None:
        self.activation, self.scale = activation, scale
        distinct, self._index = scale.unique(return_inverse=True)
        self._groups = scale_groups(activation, distinct.cpu())
        self.norm = self._for_each_input([group.norm for group in self._groups])
        self.inverse_norm = reciprocal(self.norm)
        self._coefficients: dict[int, Coefficients] = {}
        self._series: dict[tuple[int, float], _Mehler] = {}  # with itself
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
                pieces = hermite_pieces(self._groups, terms)
                self._coefficients[terms] = Coefficients(pieces, self._index)
            return self._coefficients[terms]

    @cached_property
    def mean(self) -> Tensor:
        return self.coefficients(1).values([0])[0]

    def series_with(self, other: "Expansion", terms: int, tolerance: float) -> _Mehler:
        if other is self and (terms, tolerance) in self._series:
            return self._series[terms, tolerance]
        series = _Mehler(self.coefficients(terms), other.coefficients(terms), tolerance)
        if other is self:
            self._series[terms, tolerance] = series
        return series


def no_slope(activation: Activation) -> ValueError:
    """For one that fails `Expansion.has_slope`."""
    return ValueError(
        f"activation {activation} jumps, or autograd doesn't give its derivative, so it has no NTK"
    )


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
    series = f.series_with(g, term_counts[0], tolerance)
    low, high = torch.stack(rho.aminmax()).tolist()
    if max(high, -low) <= series.reach:
        return series.total(rho, rows, columns, max(high, -low))
    is_beyond = rho.abs() > series.reach
    beyond = is_beyond.nonzero(as_tuple=True)
    rest = rho[beyond], rows.expand_as(rho)[beyond], columns.expand_as(rho)[beyond]
    takes_more = len(term_counts) > 1 and _worth_more_terms(
        series, f.activation, f.scale[rest[1]], term_counts[1]
    )
    if takes_more and _are_too_many_to_pick(len(rest[0]), rho, rows, columns, term_counts[1]):
        return _by_series(f, g, rho, rows, columns, tolerance, term_counts[1:])
    if len(rest[0]) < rho.numel():
        result = series.total(rho.masked_fill(is_beyond, 0), rows, columns, series.reach)
    else:
        result = torch.empty_like(rho)
    if takes_more:
        result[beyond] = _by_series(f, g, *rest, tolerance, term_counts[1:])
    elif f is g and (shared := _by_shared_box(f, *rest, tolerance)) is not None:
        result[beyond] = shared
    else:
        result[beyond] = _by_quadrature(f, g, *rest, tolerance)
    return result


def _are_too_many_to_pick(
    count: int, rho: Tensor, rows: Tensor, columns: Tensor, terms: int
) -> bool:
    """Compiled code gives each stretch of pairs the terms that it needs, for less than picking them."""
    fits = (rows.numel() + columns.numel()) * terms <= 2 * _MOST_COEFFICIENTS
    return fits and count > _FEW * rho.numel() and is_worth_compiling(rho, terms)


def _worth_more_terms(series: _Mehler, f: Activation, scales: Tensor, terms: int) -> bool:
    """Not for a few pairs, which are integrated, nor for a tight crowd, which is interpolated."""
    count = len(scales)
    if count * _TERMS_WORTH_A_QUADRATURE <= terms:
        return series.tails_fall_fast and terms <= _CHEAP_TERMS
    if terms > _CHEAP_TERMS and not series.tails_fall_fast and is_worth_tables(f, scales):
        return False  # after a kink, they would reach only a little farther
    return count * terms < _MOST_WORK or bool(scales.max() > 1.1 * scales.min())


def _by_shared_box(
    f: Expansion, rho: Tensor, rows: Tensor, columns: Tensor, tolerance: float
) -> Tensor | None:
    """For a crowd of close pairs of nearly one scale, as in an ordered network; None for others."""
    if len(rho) < _CROWD:
        return None
    least, most, least_rho = torch.stack([*f.scale.aminmax(), rho.min()]).tolist()
    if not 0 < least < most < least * math.exp(_BOX_STEP) or least_rho < 1 - 2 * _BOX_ANGLE**2:
        return None
    step = round(math.log(least * most) / 2 / _BOX_STEP)
    box = f.activation.cached(_SharedBoxes).around(step)
    if box.error > tolerance:
        return None
    points = torch.stack([(1 - rho).div_(2).sqrt_(), f.scale[rows], f.scale[columns]], 1)
    return box(points).mul_(f.norm[rows]).mul_(f.norm[columns])


class _SharedBoxes:
    """Boxes on a fixed grid of scales, so that layers and tiles share them in whatever order."""

    _lock = threading.Lock()  # of the class, since activations keep these and may be copied

    def __init__(self, activation: Activation) -> None:
        self._integral = partial(_integrated, activation, activation, 1)
        self._boxes: dict[int, ChebyshevBox] = {}

    def around(self, step: int) -> ChebyshevBox:
        with self._lock:
            if step not in self._boxes:
                low, high = (math.exp((step + side) * _BOX_STEP) for side in (-1, 1))
                corners = torch.tensor(
                    [[0, low, low], [_BOX_ANGLE, high, high]], dtype=torch.float64, device="cpu"
                )
                self._boxes[step] = symmetric_box(self._integral, *corners)
            return self._boxes[step]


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
            # Kinks meet where the angle and the scales' ratio vanish, so both are axes of the boxes.
            ratio, middle = (su[part] / sv[part]).log() / 2, su[part].sqrt() * sv[part].sqrt()
            points = torch.stack([angle, ratio.abs() if f is g else ratio, middle.log()], 1)
            integral = partial(_integrated_at_ratios, f.activation, g.activation, side)
            result[part] *= interpolated(integral, points, tolerance)
    return result


def _integrated_at_ratios(f: Activation, g: Activation, side: int, points: Tensor) -> Tensor:
    """`_integrated`, with half the difference and the mean of the scales' logarithms in their place."""
    angle, ratio, middle = points.T
    su, sv = (middle + ratio).exp(), (middle - ratio).exp()
    return _integrated(f, g, side, torch.stack([angle, su, sv], 1))


def _integrated(f: Activation, g: Activation, side: int, points: Tensor) -> Tensor:
    """E[f(u) g(v)] over the two norms, at points (√((1 − |ρ|) / 2), s_u, s_v)."""
    if len(points) < _PAIRS_WORTH_TABLES:
        return _integrated_alone(f, g, side, points)
    angle, su, sv = points.cpu().T
    value, error = integrate_smoothed(f, g, side, angle, su, sv)
    inverse_norms = Expansion(f, su).inverse_norm * Expansion(g, sv).inverse_norm
    value, failed = value * inverse_norms, ~(error * inverse_norms < _TABLE_ERROR)
    if failed.any():
        value[failed] = _integrated_alone(f, g, side, points.cpu()[failed])
    return value.to(points.device)


def _integrated_alone(f: Activation, g: Activation, side: int, points: Tensor) -> Tensor:
    """The same, by a two-dimensional quadrature for each."""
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
