"""A costly, piecewise smooth function at many scattered points, by Chebyshev boxes."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_POINTS_FOR_A_NODE = 12  # a box is fitted only while that is this much cheaper than its points
_FIRST_NODES = (8, 4, 4)  # along each axis
_MORE_NODES, _MOST_NODES = 4, 16  # along one axis
_SYMMETRIC_NODES = (12, 7, 7)
_POINTS_AT_ONCE = 2**11  # on the CPU, where they then stay in cache

Function = Callable[[Tensor], Tensor]  # of points [count, 3]


def chebyshev_basis(place: Tensor, count: int) -> Tensor:
    """The Chebyshev polynomials [count, *places]."""
    basis = place.new_empty(max(count, 2), *place.shape)
    basis[0], basis[1] = 1, place
    twice = 2 * place
    for k in range(2, count):
        torch.mul(twice, basis[k - 1], out=basis[k]).sub_(basis[k - 2])
    return basis[:count]


class ChebyshevBox:
    """A function's series between the corners `low` and `high`, with `counts` terms along the axes."""

    def __init__(
        self, function: Function, low: Tensor, high: Tensor, counts: Sequence[int]
    ) -> None:
        self._middle, self._half = (high + low) / 2, (high - low) / 2
        nodes = [torch.cos((torch.arange(n).to(low) + 0.5) * math.pi / n) for n in counts]
        series = function(self._middle + self._half * torch.cartesian_prod(*nodes)).view(*counts)
        for each in nodes:  # each pass turns the first axis into coefficients, and moves it last
            series = torch.tensordot(
                series, torch.linalg.inv(chebyshev_basis(each, len(each))), ([0], [0])
            )
        self._series = series
        # The size of the last two coefficients along each axis; 0 if the box is flat along it.
        self.tails = [
            float(series.movedim(axis, 0)[-2:].abs().max()) if count > 1 else 0.0
            for axis, count in enumerate(counts)
        ]
        self.error = 3 * max(self.tails)

    def __call__(self, points: Tensor) -> Tensor:
        series, middle, half = (
            each.to(points.device) for each in (self._series, self._middle, self._half)
        )
        places = (points.T.contiguous() - middle[:, None]) / half[:, None].clamp(min=1e-300)
        places.clamp_(-1, 1)
        at_once = _POINTS_AT_ONCE * (1 if points.device.type == "cpu" else 2**9)
        values = []
        for large in places.split(16 * at_once, 1):
            bases = (chebyshev_basis(*each).split(at_once, 1) for each in zip(large, series.shape))
            for first, second, third in zip(*bases):
                rest = (series.flatten(1).T @ first).unflatten(0, series.shape[1:])
                values.append(rest.mul_(third).sum(1).mul_(second).sum(0))
        return torch.cat(values)


def symmetric_box(function: Function, low: Tensor, high: Tensor) -> ChebyshevBox:
    """A narrow one, for a function whose last two arguments may be swapped."""

    def once_for_both_orders(points: Tensor) -> Tensor:
        ordered = torch.cat([points[:, :1], points[:, 1:].sort(1).values], 1)
        distinct, index = ordered.unique(dim=0, return_inverse=True)
        return function(distinct)[index]

    return ChebyshevBox(once_for_both_orders, low, high, _SYMMETRIC_NODES)


def interpolated(function: Function, points: Tensor, tolerance: float) -> Tensor:
    """`function` of points [count, 3], to `tolerance`. Boxes split until they fit or hold few points."""
    low, high = points.aminmax(dim=0)
    middle, half = (high + low) / 2, (high - low) / 2
    counts = [start if size > 0 else 1 for start, size in zip(_FIRST_NODES, half.tolist())]
    worst_axis = None
    while max(counts) <= _MOST_NODES and _POINTS_FOR_A_NODE * math.prod(counts) < len(points):
        box = ChebyshevBox(function, low, high, counts)
        if box.error < tolerance:
            return box(points)
        tails = box.tails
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
