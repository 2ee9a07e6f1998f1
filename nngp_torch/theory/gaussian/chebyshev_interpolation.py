"""A costly, piecewise smooth function at many scattered points, by Chebyshev boxes."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

_POINTS_FOR_A_NODE = 6  # a box is fitted only while that is this much cheaper than its points
_MOST_NODES = 16  # along one axis


def _basis(place: Tensor, count: int) -> Tensor:
    return torch.cos(place.clamp(-1, 1).acos()[:, None] * torch.arange(count, device=place.device))


def at_points(function: Callable[[Tensor], Tensor], points: Tensor, tolerance: float) -> Tensor:
    """`function` of points [count, 3], to `tolerance`. Boxes split until they fit or hold few points."""
    low, high = points.aminmax(dim=0)
    middle, half = (high + low) / 2, (high - low) / 2
    counts = [start if size > 0 else 1 for start, size in zip((8, 4, 4), half.tolist())]
    worst = None
    while max(counts) <= _MOST_NODES and _POINTS_FOR_A_NODE * math.prod(counts) < len(points):
        nodes = [torch.cos((torch.arange(n).to(points) + 0.5) * math.pi / n) for n in counts]
        series = function(middle + half * torch.cartesian_prod(*nodes)).view(counts)
        for each in nodes:  # each pass turns the first axis into coefficients, and moves it last
            series = torch.tensordot(series, torch.linalg.inv(_basis(each, len(each))), ([0], [1]))
        tails = [
            float(series.movedim(axis, 0)[-2:].abs().max()) * (n > 1)
            for axis, n in enumerate(counts)
        ]
        if max(tails) < tolerance / 3:
            place = (points - middle) / half.clamp(min=1e-300)
            a, b, c = (_basis(each, n) for each, n in zip(place.T, counts))
            return torch.cat(
                [
                    torch.einsum("ijk,pi,pj,pk->p", series, *part)
                    for part in zip(*(t.split(2**14) for t in (a, b, c)))
                ]
            )
        worst = tails.index(max(tails))
        counts = [n + 4 * (tail >= tolerance / 3) for n, tail in zip(counts, tails)]
    lower = None if worst is None else points[:, worst] <= middle[worst]
    if lower is None or lower.all():
        return function(points)
    result = points.new_empty(len(points))
    for part in (lower, ~lower):
        result[part] = at_points(function, points[part], tolerance)
    return result
