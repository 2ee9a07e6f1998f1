"""E[f(u) g(v)] for many pairs near ρ = ±1, by one integral each.

Given u = s_u z, v is normal with the mean m = ρ s_v z and the deviation τ = s_v √(1 − ρ²). So the
inner integral is g smoothed by a Gaussian, G(m, τ). It has two arguments where a pair has three, and
its kinks stay where they are, so one table for each octave of τ serves all pairs and layers.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor

from ...networks.activations import Activation
from .chebyshev_interpolation import chebyshev_basis
from .polynomial_pieces import TOLERANCE, Pieces, band_of, normal_rule, pieces_of

_MEAN_TERMS, _DEVIATION_TERMS = 22, 20
_AROUND_KINKS = (-17, -9, -4, 0, 4, 9, 17)  # first edges, in units of the octave's least τ
_LEAST_SINE = 1e-15  # stands in for 0
_MOST_INTERVALS, _MOST_ROUNDS = 256, 12
_INTERVALS_AT_ONCE = 2**12  # so that they stay in cache


@cache
def _interpolation(terms: int) -> tuple[Tensor, Tensor]:
    """Chebyshev nodes in [0, 1], and the matrix from values there (rows) to coefficients."""
    nodes = chebyshev.chebpts1(terms)
    inverse = np.linalg.inv(chebyshev.chebvander(nodes, terms - 1))
    return torch.from_numpy((nodes + 1) / 2), torch.from_numpy(inverse.T)


@dataclass(frozen=True)
class _Table:
    """G for τ from `least` to twice that, as a double Chebyshev series between `edges` in m."""

    least: float
    edges: Tensor
    series: Tensor  # [terms in m, intervals, terms in τ]
    errors: Tensor  # [intervals]

    def at(self, means: Tensor, owner: Tensor, deviations: Tensor) -> tuple[Tensor, Tensor]:
        """G and its errors [rows]. Each row of `means` lies in one interval, and has `owner`'s τ."""
        interval = torch.searchsorted(self.edges[1:-1], means.mean(1))
        low, high = self.edges[interval], self.edges[interval + 1]
        basis = chebyshev_basis(2 * deviations / self.least - 3, _DEVIATION_TERMS)
        series = (self.series @ basis).flatten(1)[:, interval * len(deviations) + owner]
        twice = (means.T.contiguous() - (low + high) / 2).mul_(4 / (high - low))
        current, previous = torch.zeros_like(twice), torch.zeros_like(twice)
        for coefficient in series.flip(0):  # Clenshaw's recurrence
            torch.sub(coefficient, previous, out=previous).addcmul_(twice, current)
            current, previous = previous, current
        return current.addcmul_(twice, previous, value=-0.5).T, self.errors[interval]


def _smoothed(g: Activation, pieces: Pieces, means: Tensor, deviations: Tensor) -> Tensor:
    """G by quadrature, for arguments that broadcast."""
    means, deviations = torch.broadcast_tensors(means, deviations)
    parts = []
    for m, tau in zip(*(t.reshape(-1, 1).split(512) for t in (means, deviations))):
        row, z, weights = normal_rule((pieces.edges - m) / tau, pieces.reach)
        by_interval = weights.mul_(g(z.mul_(tau[row]).add_(m[row]))).sum(1)
        parts.append(m.new_zeros(len(m)).index_add_(0, row, by_interval))
    return torch.cat(parts).view(means.shape)


def _tabulated(g: Activation, band: int, octave: int) -> _Table | None:
    """Bands and octaves are a fixed grid, so the order in which tables are made doesn't matter."""
    if (pieces := pieces_of(g, band)) is None:
        return None
    least, end = 2.0**octave, float(pieces.edges[-1])
    (in_mean, from_means), (in_deviation, from_deviations) = map(
        _interpolation, (_MEAN_TERMS, _DEVIATION_TERMS)
    )
    around = pieces.kinks[:, None] + least * pieces.kinks.new_tensor(_AROUND_KINKS)
    # Smoothing leaves nothing finer than τ, so of closer edges one will do.
    inner = (torch.cat([around.flatten(), pieces.edges[1:-1]]) / least).round().unique() * least
    edges = torch.cat([pieces.edges[:1], inner[inner.abs() < end], pieces.edges[-1:]])
    low, high, finished = edges[:-1], edges[1:], list[tuple[Tensor, ...]]()
    for round_number in range(1, _MOST_ROUNDS + 1):
        if len(low) + sum(len(part[0]) for part in finished) > _MOST_INTERVALS:
            return None
        means = low[:, None] + (high - low)[:, None] * in_mean
        values = _smoothed(g, pieces, means[..., None], least * (1 + in_deviation))
        series = from_means.T @ values @ from_deviations
        tails = series[:, -2:].abs().amax((1, 2))
        errors = torch.maximum(tails, series[:, :, -1].abs().amax(1))
        share = ((high - low) / pieces.least_scale).clamp(max=1)  # of a pair's integral, at most
        size = values.abs().amax((1, 2)).clamp(min=pieces.least_norm)
        split = (tails * share > TOLERANCE * size) & (round_number < _MOST_ROUNDS)
        finished.append((low[~split], series[~split], errors[~split]))
        if not split.any():
            break
        low, high = low[split], high[split]
        low, high = torch.cat([low, (low + high) / 2]), torch.cat([(low + high) / 2, high])
    low, series, errors = (torch.cat(parts) for parts in zip(*finished))
    low, order = low.sort()
    edges = torch.cat([low, edges[-1:]])
    return _Table(least, edges, series[order].transpose(0, 1).contiguous(), errors[order])


def is_worth_tables(g: Activation, scales: Tensor) -> bool:
    """Whether it has so few kinks, at all these scales, that its tables will be made."""
    bands = band_of(scales[scales > 0]).unique().tolist()
    found = (pieces_of(g, int(band)) for band in bands)
    return all(each and len(each.kinks) * len(_AROUND_KINKS) < _MOST_INTERVALS for each in found)


def integrate_smoothed(
    f: Activation, g: Activation, side: int, angle: Tensor, su: Tensor, sv: Tensor
) -> tuple[Tensor, Tensor]:
    """E[f(u) g(v)] and its error, on the CPU, at ρ = side · (1 − 2 angle²).

    The error is infinite for the pairs that have no table.
    """
    deviation = sv * (2 * angle * (1 - angle.square()).sqrt()).clamp(min=_LEAST_SINE)
    slope = side * (1 - 2 * angle.square()) * sv
    keys = torch.stack([band_of(su), band_of(sv), deviation.log2().floor()], 1)
    value, error = torch.zeros_like(su), torch.full_like(su, math.inf)
    waiting = (keys.isfinite().all(1) & (slope != 0)).nonzero()[:, 0]
    while len(waiting):
        band_u, band_v, octave = map(int, keys[waiting[0]])
        is_alike = (keys[waiting] == keys[waiting[0]]).all(1)
        alike, waiting = waiting[is_alike], waiting[~is_alike]
        outer, inner = pieces_of(f, band_u), pieces_of(g, band_v)
        if outer and inner and (table := g.cached(_tabulated, band_v, octave)):
            reach = max(outer.reach, inner.reach)
            at_once = max(1, _INTERVALS_AT_ONCE // (len(outer.edges) + len(table.edges)))
            for some in alike.split(at_once):
                value[some], error[some] = _over_u(
                    f, outer, table, reach, su[some, None], slope[some, None], deviation[some]
                )
    return value, error


def _over_u(
    f: Activation,
    pieces: Pieces,
    table: _Table,
    reach: float,
    scale: Tensor,
    slope: Tensor,
    deviation: Tensor,
) -> Tensor:
    edges = torch.cat([pieces.edges[1:-1] / scale, table.edges[1:-1] / slope], 1)
    pair, z, weights = normal_rule(edges, reach)
    weights *= f(z * scale[pair])
    smoothed, errors = table.at(z * slope[pair], pair, deviation)
    by_interval = torch.stack([(weights * smoothed).sum(1), weights.abs().sum(1) * errors])
    return z.new_zeros(2, len(scale)).index_add_(1, pair, by_interval)
