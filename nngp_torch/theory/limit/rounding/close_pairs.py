"""The recursion for pairs so nearly parallel that ρ itself would lose their distance.

It carries 1 − ρ and 1 + ρ, each to relative accuracy, as the mean square of a difference.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ....arguments import AccuracyError
from ....inputs import reciprocal
from ...gaussian.adaptive_quadrature import EPS
from ...gaussian.pair_quadrature import Factor, integrate_pairs
from ..rules.base import Rule
from ..rules.channels import Gram, Weights
from ..rules.nonlinear import Activate
from .bounds import ErrorBounds
from .growth import BUDGET, ActivationErrors

_PLAIN_ERROR = 4e-12  # the relative error of a gap that may be taken from ρ
_SPLITTER = 2**27 + 1  # Veltkamp's, which cuts a float64 into two halves of 26 bits


def _exact_product(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """a·b as its rounded value and the exact remainder (Dekker)."""
    a_high, b_high = (v * _SPLITTER - (v * _SPLITTER - v) for v in (a, b))
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def input_gaps(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """1 − |ρ| to relative accuracy, and ρ, for the rows of u and v."""
    u, v = (w / torch.exp2(w.abs().amax(1, keepdim=True).frexp().exponent.double()) for w in (u, v))
    pivot = u.abs().argmax(1, keepdim=True)
    # u_k v − v_k u, formed exactly, has v's part across u and little along it.
    first, first_rest = _exact_product(v, u.gather(1, pivot))
    second, second_rest = _exact_product(u, v.gather(1, pivot))
    mixed = (first - second) + (first_rest - second_rest)
    unit, inverse_length = u * reciprocal(u.norm(dim=1))[:, None], reciprocal(v.norm(dim=1))
    across = mixed - unit * (mixed * unit).sum(1, keepdim=True)
    sine = across.norm(dim=1) * reciprocal(u.abs().amax(1)) * inverse_length
    rho = (unit * v).sum(1) * inverse_length
    return torch.where(rho.abs() > 0.5, sine.square() / (1 + rho.abs()), 1 - rho.abs()), rho


def _both_gaps(gap: Tensor, rho: Tensor) -> tuple[Tensor, Tensor]:
    return torch.where(rho < 0, 2 - gap, gap), torch.where(rho < 0, gap, 2 - gap)


def _half_square_difference(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).square() / 2


class _Angles(NamedTuple):
    gap: Tensor  # 1 − |ρ|
    rho: Tensor
    error: Tensor  # of the gap

    @property
    def exactly_parallel(self) -> Tensor:
        """Or exactly opposite."""
        return (self.gap == 0) & (self.error == 0)


def close_pair_kernels(
    chain: Sequence[Rule], bounds: ErrorBounds, rows: Tensor, columns: Tensor, tolerance: float
) -> dict[int, Tensor]:
    """The kernels of the pairs (rows, columns) by slot, or an `AccuracyError`.

    chain: a `Gram` without sites, and then weights and activations, each of the one before.
    """
    statistics, (gram, *rules) = bounds.statistics, chain
    assert isinstance(gram, Gram)
    gap, rho = input_gaps(*(gram.features(statistics, each)[:, 0] for each in (rows, columns)))
    # Inputs that are parallel but for their last bit have no meaningful angle.
    angles = _Angles(gap, rho, error=torch.where(gap < EPS**2, gap, 8 * EPS * gap))
    kernels = {}
    for rule in rules:
        if isinstance(rule, Activate):
            angles = _activated(angles, bounds.of_activation(rule, rows, columns), tolerance)
        else:
            assert isinstance(rule, Weights)
            angles = _with_bias(angles, rule, bounds, rows, columns)
        norm = statistics.variances[rule.slot].sqrt()
        kernels[rule.slot] = angles.rho * norm[rows] * norm[columns]
        if not (angles.error < BUDGET).all():
            raise AccuracyError(
                "the recursion amplifies rounding beyond 1e-9 by "
                f"{statistics.program.nodes[rule.place].name}, for two nearly parallel inputs; "
                "make them equal or move them apart, or reduce depth or weight_var"
            )
    return kernels


def _with_bias(
    angles: _Angles, rule: Weights, bounds: ErrorBounds, rows: Tensor, columns: Tensor
) -> _Angles:
    """A pre-activation of unit norm has the part a from the layer below, and b from the bias."""
    affine, variances = rule.affine(bounds.statistics), bounds.statistics.variances
    if not affine.bias_var:
        return angles
    inverse_scale = reciprocal(variances[rule.slot].sqrt())
    a = affine.weight_var**0.5 * inverse_scale * variances[rule.sources[0]].sqrt()
    b = affine.bias_var**0.5 * inverse_scale
    au, av, bu, bv = a[rows], a[columns], b[rows], b[columns]
    minus, plus = (au * av * each for each in _both_gaps(angles.gap, angles.rho))
    minus = minus + _half_square_difference(au, av) + _half_square_difference(bu, bv)
    plus = plus + _half_square_difference(au, av) + _half_square_difference(bu, -bv)
    identical = angles.exactly_parallel & (au == av)
    mismatch = (_half_square_difference(au, av) + _half_square_difference(bu, bv)).sqrt()
    norm_error = bounds.root_error(rule.sources[0])
    uncertainty = (au * bu + av * bv) / 2 * (norm_error[rows] + norm_error[columns])
    from_norms = torch.where(identical, 0.0, uncertainty * (2 * mismatch + uncertainty))
    return _Angles(
        gap=torch.minimum(minus, plus),
        rho=(plus - minus) / 2,
        error=au * av * angles.error + from_norms,
    )


def _activated(angles: _Angles, errors: ActivationErrors, tolerance: float) -> _Angles:
    moments, rows, columns = errors.moments, errors.rows, errors.columns
    su, sv, inverse = moments.scale[rows], moments.scale[columns], reciprocal(moments.square.sqrt())
    rho = moments.values(angles.rho.clamp(-1, 1), rows, columns, tolerance)
    rho = (rho * inverse[rows] * inverse[columns]).clamp(-1, 1)
    gap = 1 - rho.abs()
    fresh = torch.full_like(gap, moments.error(tolerance))
    side = torch.ones_like(gap).copysign(rho)
    # Rounding ρ does no harm to a wide gap, unless the activation magnifies it.
    rounding = torch.full_like(gap, EPS).masked_fill(angles.exactly_parallel, 0)
    harm = errors.grown(rounding, angles.gap, gap)
    needs_gap_in = (angles.gap * _PLAIN_ERROR < fresh) & (gap * _PLAIN_ERROR < harm)
    is_silent = inverse[rows] * inverse[columns] == 0
    is_plain = is_silent | ~(needs_gap_in | (gap * _PLAIN_ERROR < fresh))
    close, form = ~is_plain, moments.activation.closed_form
    if form and form.gaps:
        known = form.gaps(angles.gap, su, sv)
        is_known = close & ~known.isnan()
        gap, fresh = torch.where(is_known, known, gap), torch.where(is_known, fresh * known, fresh)
        close &= ~is_known
    if close.any():
        u = Factor(moments.activation, su[close], inverse[rows][close])
        v = Factor(
            moments.activation, sv.copysign(angles.rho)[close], (side * inverse[columns])[close]
        )
        value, misfit = integrate_pairs(
            _half_square_difference, u, v, angles.gap[close], noise=8 * EPS
        )
        gap[close] = value
        # Rounding in φ(u) − φ(v) mostly averages out over the nodes; the misfit measures the rest.
        fresh[close] = misfit / 4 + EPS / 8 * value.sqrt()
    rho = torch.where(is_plain, rho, side * (1 - gap))
    # Elsewhere the gap went through ρ, and took on its rounding.
    angles = angles._replace(error=angles.error + rounding * is_plain)
    identical = angles.exactly_parallel & (su == sv)
    if moments.activation.degree is not None:  # the norms of parallel inputs don't matter to it
        parallel = angles.exactly_parallel & (angles.rho > 0)
        identical |= parallel
        gap, rho = gap.masked_fill(parallel, 0), rho.masked_fill(parallel, 1)
        fresh = fresh.masked_fill(parallel, 0)
    fresh += errors.from_scales(gap).masked_fill(identical, 0)
    return _Angles(gap, rho, errors.grown(angles.error, angles.gap, gap) + fresh)
