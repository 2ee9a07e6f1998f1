"""A layer's map F at thousands of sampled kernels.

Without a closed form, a nearly parallel pair needs thousands of Hermite coefficients at each of its
scales, and every draw has scales of its own. Such pairs are read from tables, which all draws share.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...inputs import correlations
from ...networks.activations import Activation
from ...networks.program.chain import ChainLayer
from ..gaussian.expectations import expectations

_TOLERANCE = 1e-12  # relative to the two norms
_WIDEST_ANGLE = 1 / 2  # arccos ρ; beyond it the series is short
_NARROWEST_ANGLE = 1 / 16  # below it a table's own nodes would need quadrature
_ANGLE_NODES, _SCALE_NODES = 16, 24
_PAIRS_WORTH_TABLES = 1000
_PAIRS_AT_ONCE = 1024


def next_kernels(layer: ChainLayer, kernels: Tensor) -> Tensor:
    """F(K) for a batch of kernels [draws, P, P]."""
    draws, points, _ = kernels.shape
    covariance = layer.affine.covariance(kernels)
    scale = covariance.diagonal(dim1=1, dim2=2).sqrt().flatten()
    moments = expectations(layer.activation, scale)
    result = torch.diag_embed(moments.square.view(draws, points))
    if points == 1:
        return result
    u, v = torch.triu_indices(points, points, 1, device=kernels.device)
    first = torch.arange(draws, device=u.device)[:, None] * points
    rows, columns = first + u, first + v
    rho = correlations(covariance)[:, u, v].clamp_(-1, 1)
    close = (rho > math.cos(_WIDEST_ANGLE)) & (rho < math.cos(_NARROWEST_ANGLE))
    if layer.activation.closed_form or close.sum() < _PAIRS_WORTH_TABLES:
        products = moments.values(rho, rows, columns, _TOLERANCE)
    else:
        products, norm = torch.full_like(rho, math.nan), moments.square.sqrt()
        mu, nu = rows[close], columns[close]
        cosines = _from_tables(layer.activation, rho[close], scale[mu], scale[nu])
        products[close] = cosines * norm[mu] * norm[nu]
        # The others are taken in two lots, so that only the closest pairs' scales get long series.
        missing = products.isnan()
        wide = missing & (rho <= math.cos(_WIDEST_ANGLE))
        for lot in (wide, missing & ~wide):
            if lot.any():
                needed, index = torch.stack([rows[lot], columns[lot]]).unique(return_inverse=True)
                some = expectations(layer.activation, scale[needed])
                products[lot] = some.values(rho[lot], index[0], index[1], _TOLERANCE)
    result[:, u, v] = result[:, v, u] = products
    return result


@dataclass(frozen=True)
class _Cell:
    """A unit cube in (log₂ arccos ρ, log s_u, log s_v), by its lowest corner."""

    angle: int
    first_scale: int
    second_scale: int


def _from_tables(activation: Activation, rho: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """E[φ(u) φ(v)] over the two norms, for pairs with these scales; NaN where no table resolves it."""
    larger, smaller = torch.maximum(first, second), torch.minimum(first, second)
    places = torch.stack([rho.acos().log2(), larger.log(), smaller.log()], 1)
    corners, result = places.floor(), torch.full_like(rho, math.nan)
    for corner in set(map(tuple, corners.long().tolist())):
        if (series := activation.cached(_tabulated, _Cell(*corner))) is not None:
            inside = (corners == corners.new_tensor(corner)).all(1)
            parts = (places - corners)[inside].split(_PAIRS_AT_ONCE)
            result[inside] = torch.cat([_evaluated(series.to(rho.device), part) for part in parts])
    return result


def _nodes(count: int) -> Tensor:
    """Chebyshev's, on [0, 1]."""
    angles = (torch.arange(count, dtype=torch.float64, device="cpu") + 0.5) * math.pi / count
    return (1 + angles.cos()) / 2


def _basis(place: Tensor, count: int) -> Tensor:
    """Chebyshev polynomials [points, count] on [0, 1]."""
    return ((2 * place - 1).acos()[:, None] * torch.arange(count, device=place.device)).cos()


def _tabulated(activation: Activation, cell: _Cell) -> Tensor | None:
    """The Chebyshev coefficients [angle, first scale, second scale]; None if they don't die out."""
    angles, scales = _nodes(_ANGLE_NODES), _nodes(_SCALE_NODES)
    rho = (cell.angle + angles).exp2().cos()[:, None, None].repeat(1, _SCALE_NODES, _SCALE_NODES)
    index = torch.arange(_SCALE_NODES, device="cpu")
    rows, columns = index[None, :, None], _SCALE_NODES + index[None, None, :]
    try:
        both = torch.cat([cell.first_scale + scales, cell.second_scale + scales]).exp()
        moments = expectations(activation, both)
        norm = moments.square.sqrt()
        series = moments.values(rho, rows, columns, _TOLERANCE / 10) / norm[rows] / norm[columns]
    except AccuracyError:  # the cell reaches beyond the scales that can be integrated
        return None
    for nodes in (angles, scales, scales):  # each pass transforms the first axis, and moves it last
        series = torch.tensordot(series, torch.linalg.inv(_basis(nodes, len(nodes))), ([0], [1]))
    resolved = all(series.movedim(axis, 0)[-2:].abs().max() < _TOLERANCE / 3 for axis in range(3))
    return series if resolved else None


def _evaluated(series: Tensor, places: Tensor) -> Tensor:
    angle, first, second = (_basis(place, count) for place, count in zip(places.T, series.shape))
    by_scales = (angle @ series.flatten(1)).view(-1, _SCALE_NODES, _SCALE_NODES)
    return (first[:, None] @ by_scales @ second[:, :, None]).flatten()
