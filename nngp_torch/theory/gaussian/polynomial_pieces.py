"""The few intervals on which an activation is a polynomial, for a band of scales.

They end at its kinks, declared or not, so a fixed Gauss rule on them is right to rounding.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...networks.activations import Activation
from .adaptive_quadrature import EPS, gauss_rule, sampled_with_ends
from .single_integrals import SingleIntegrals

TOLERANCE = 1e-13  # of a polynomial, relative to the larger of its height and the band's least norm
_LOWEST, _RATIO = 0.75, 4.0  # band n holds the scales from _LOWEST · _RATIOⁿ to the next band's
_ORDER = 16  # Gauss nodes on an interval
_WIDEST = 3.0  # interval, in standard deviations
_FARTHEST = 16.5  # standard deviations that the pieces cover
_SQUARED_REACH = 3.6  # so many fewer matter to a product than to one factor
_LEAST_NORM = 1e-5  # as a share of the band's largest; below it the far tails hold all of φ
_MOST_PIECES, _MOST_UNRESOLVED = 160, 512


def band_of(scale: Tensor) -> Tensor:
    return (scale / _LOWEST).log().div(math.log(_RATIO)).floor()


def normal_rule(edges: Tensor, reach: float) -> tuple[Tensor, Tensor, Tensor]:
    """For a standard normal up to `reach`, split at each row of `edges` [rows, edges].

    Gives each interval's row, and its nodes and weights [intervals, nodes].
    """
    uniform = torch.linspace(-reach, reach, 2 * math.ceil(reach / _WIDEST) + 1, dtype=edges.dtype)
    edges = torch.cat([edges.clamp(-reach, reach), uniform.expand(len(edges), -1)], 1).sort().values
    row, column = (edges[:, 1:] > edges[:, :-1]).nonzero().T
    z, weights = gauss_rule(edges[row, column], edges[row, column + 1], _ORDER)
    return row, z, weights.mul_(z.square().mul_(-0.5).sub_(math.log(2 * math.pi) / 2).exp_())


@dataclass(frozen=True)
class Pieces:
    edges: Tensor  # in h, with both ends
    kinks: Tensor  # the edges that no polynomial crosses
    reach: float  # how many standard deviations matter to a product of two
    least_scale: float
    least_norm: float


def pieces_of(activation: Activation, band: int) -> Pieces | None:
    """None for a pole, rounding noise, fast oscillation, or a norm that comes from the far tails."""
    return activation.cached(_found_pieces, band)


def _found_pieces(activation: Activation, band: int) -> Pieces | None:
    least, most = (_LOWEST * _RATIO**n for n in (band, band + 1))
    try:
        integrals = SingleIntegrals(activation, torch.tensor([least, most], dtype=torch.float64))
    except AccuracyError:  # it diverges at the top of the band, which no input need reach
        return None
    norm, reach = float(integrals.norm.min()), integrals.reach - _SQUARED_REACH
    if reach > _FARTHEST or not norm > _LEAST_NORM * integrals.norm.max():
        return None

    def misfit(low: Tensor, high: Tensor) -> Tensor:
        values, residual = sampled_with_ends(activation, low, high)
        return residual / values.abs().amax(1).clamp(min=norm)

    steps = 2 * math.ceil(math.log2(2 * _FARTHEST * most / min(least, 1.0)))
    graded = _FARTHEST * most * 0.5 ** (torch.arange(steps, dtype=torch.float64) / 2)
    known = graded.new_tensor([0, *activation.kinks, *activation.features])
    first = torch.cat([-graded, graded, known[known.abs() < graded[0]]]).unique()
    fine = _bisected(misfit, first, least)
    edges = None if fine is None else _merged(misfit, fine)
    if edges is None:
        return None
    inner, near = edges[1:-1], torch.minimum(edges.diff()[1:], edges.diff()[:-1]) / 4
    near = near.clamp(min=1e-6 * least)  # a kink that was searched for lies between two edges
    kinks = inner[misfit(inner - near, inner + near) > TOLERANCE]
    return Pieces(edges, kinks, reach, least, norm)


Misfit = Callable[[Tensor, Tensor], Tensor]  # of a polynomial on each interval


def _bisected(misfit: Misfit, edges: Tensor, scale: float) -> Tensor | None:
    low, high, found = edges[:-1], edges[1:], [edges]
    while len(low):
        error = misfit(low, high)
        if len(low) > _MOST_UNRESOLVED or not error.isfinite().all():
            return None
        has_room = high - low > 16 * EPS * low.abs().clamp(min=scale / 16)
        split = (error > TOLERANCE) & has_room
        low, high = low[split], high[split]
        found.append(middle := (low + high) / 2)
        low, high = torch.cat([low, middle]), torch.cat([middle, high])
    return torch.cat(found).unique()


def _merged(misfit: Misfit, edges: Tensor) -> Tensor | None:
    """Bisection leaves dozens of edges around a kink, of which one is needed."""
    kept = [0]
    while (start := kept[-1]) < len(edges) - 1:
        if len(kept) > _MOST_PIECES:
            return None
        ends = edges[start + 1 :]
        fits = misfit(edges[start].expand_as(ends), ends) <= TOLERANCE
        kept.append(start + max(1, int(fits.cumprod(0).sum())))
    return edges[kept]
