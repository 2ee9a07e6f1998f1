"""A costly, piecewise smooth function at many scattered points, by Chebyshev boxes."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

_POINTS_FOR_A_NODE = 6  # a box is fitted only while that is this much cheaper than its points
_FIRST_NODES = (8, 4, 4)  # along each axis
_MORE_NODES, _MOST_NODES = 4, 16  # along one axis
_POINTS_AT_ONCE = 2**14


def _basis(place: Tensor, count: int) -> Tensor:
    return torch.cos(place.clamp(-1, 1).acos()[:, None] * torch.arange(count, device=place.device))


def _fitted(
    function: Callable[[Tensor], Tensor], middle: Tensor, half: Tensor, counts: list[int]
) -> Tensor:
    """Chebyshev coefficients on the box middle ± half, with `counts` of them along the axes."""
    nodes = [torch.cos((torch.arange(n).to(middle) + 0.5) * math.pi / n) for n in counts]
    series = function(middle + half * torch.cartesian_prod(*nodes)).view(counts)
    for each in nodes:  # each pass turns the first axis into coefficients, and moves it last
        series = torch.tensordot(series, torch.linalg.inv(_basis(each, len(each))), ([0], [1]))
    return series


def _tail(series: Tensor, axis: int) -> float:
    """The size of the last two coefficients along an axis; 0 if the box is flat along it."""
    return float(series.movedim(axis, 0)[-2:].abs().max()) if series.shape[axis] > 1 else 0.0


def _evaluated(series: Tensor, places: Tensor) -> Tensor:
    """At places [count, 3] within the box, from −1 to 1."""
    values = []
    for chunk in places.split(_POINTS_AT_ONCE):
        bases = [_basis(each, count) for each, count in zip(chunk.T, series.shape)]
        values.append(torch.einsum("ijk,pi,pj,pk->p", series, *bases))
    return torch.cat(values)


def interpolated(function: Callable[[Tensor], Tensor], points: Tensor, tolerance: float) -> Tensor:
    """`function` of points [count, 3], to `tolerance`. Boxes split until they fit or hold few points."""
    low, high = points.aminmax(dim=0)
    middle, half = (high + low) / 2, (high - low) / 2
    counts = [start if size > 0 else 1 for start, size in zip(_FIRST_NODES, half.tolist())]
    worst_axis = None
    while max(counts) <= _MOST_NODES and _POINTS_FOR_A_NODE * math.prod(counts) < len(points):
        series = _fitted(function, middle, half, counts)
        tails = [_tail(series, axis) for axis in range(3)]
        if max(tails) < tolerance / 3:
            return _evaluated(series, (points - middle) / half.clamp(min=1e-300))
        worst_axis = tails.index(max(tails))
        counts = [n if tail < tolerance / 3 else n + _MORE_NODES for n, tail in zip(counts, tails)]
    if worst_axis is None:
        return function(points)
    lower = points[:, worst_axis] <= middle[worst_axis]
    if lower.all():
        return function(points)
    result = points.new_empty(len(points))
    for part in (lower, ~lower):
        result[part] = interpolated(function, points[part], tolerance)
    return result
