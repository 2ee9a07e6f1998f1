"""The whole network as one tabulated function of the angle between two inputs.

That holds for inputs of equal norm, and for any inputs if the network has no scale of its own.
"""

import math

import torch
from torch import Tensor

from ...primitives import asin_
from ..gaussian.adaptive_quadrature import refine
from .diagonal import reciprocal
from .error_growth import BUDGET
from .pairs import Pairs
from .recursion import Recursion

_INTERVALS = 2**13
_EQUAL = 1e-13  # relative spread of K⁰'s diagonal
_LEAST_PAIRS = 2**16  # below this, the recursion itself is quicker
_TOLERANCE = 1e-10
_NODES = (0.038, 0.309, 0.691, 0.962)  # Chebyshev points within an interval


def worth_a_table(recursion: Recursion, pairs: int) -> bool:
    activations = [step.moments.activation for step in recursion.steps]
    cheap = len(activations) < 3 and activations[0].closed_form
    if pairs < _LEAST_PAIRS or cheap or not recursion.net.plain or not recursion.squares[-1][0]:
        return False
    if not recursion.bias_var and all(each.degree is not None for each in activations):
        return True
    spreads = [float((square.max() - square.min()) / square[0]) for square in recursion.squares]
    return spreads[0] < _EQUAL and max(spreads) < 1e-11


class AngleTable:
    """Cubic pieces. An interval where they, or the recursion, fall short of the accuracy is NaN."""

    def __init__(self, recursion: Recursion) -> None:
        self._recursion = recursion
        self._square, self._size = float(recursion.squares[0][0]), float(recursion.squares[-1][0])
        self._doubtful: list[Tensor] = []
        edges = torch.linspace(0, math.pi, 5, dtype=torch.float64)[None]
        panels = refine(self._correlation, edges, noise=recursion.tolerance, rounds=9)
        starts = torch.arange(_INTERVALS, dtype=torch.float64)[:, None]
        nodes = edges.new_tensor([*_NODES, 0.5])
        values, errors = panels.at((starts + nodes) * (math.pi / _INTERVALS))
        powers = nodes[:, None] ** torch.arange(4)
        pieces = torch.linalg.solve(powers[:4], values[:, :4].T).T
        error = errors.amax(1) + (pieces @ powers[4] - values[:, 4]).abs()
        angles = (starts[:, 0] + 0.5) * (math.pi / _INTERVALS)
        for doubtful in (each for each in self._doubtful if len(each)):
            # Rounding is amplified around a parallel or an opposite pair, so at the two ends.
            margin = 2 * torch.minimum(doubtful, math.pi - doubtful).max() + math.pi / _INTERVALS
            error[torch.minimum(angles, math.pi - angles) < margin] = math.inf
        pieces[~(error < _TOLERANCE)] = math.nan
        self._pieces = pieces.to(recursion.x.device)
        self._inverse = reciprocal(recursion.squares[0].sqrt())
        self._norm = recursion.squares[-1].sqrt()

    def _correlation(self, _: Tensor, angles: Tensor) -> Tensor:
        gram = (self._square * angles.cos()).to(self._recursion.x.device)
        first = torch.zeros(1, 1, dtype=torch.long, device=gram.device)
        for stage in self._recursion.stages(gram, Pairs(first, first, apart=True)):
            last = stage
        if last.error is not None:
            self._doubtful.append(angles[~(last.error.cpu() < BUDGET / 2)])
        return last.kernel.cpu() / self._size

    def kernel(self, gram: Tensor, pairs: Pairs) -> Tensor:
        """Kᴸ [1, rows, columns]."""
        rows, columns = pairs.rows, pairs.columns
        place = asin_((gram * -self._inverse[rows]).mul_(self._inverse[columns]).clamp_(-1, 1))
        place.mul_(_INTERVALS / math.pi).add_(_INTERVALS / 2).clamp_(min=0)
        interval = place.int().clamp_(max=_INTERVALS - 1)
        place -= interval
        a, b, c, d = self._pieces.index_select(0, interval.flatten()).T.unflatten(1, gram.shape)
        result = a.addcmul(place, b.addcmul(place, c.addcmul(place, d)))
        result.mul_(self._norm[rows]).mul_(self._norm[columns])
        pairs.put_diagonal(result, self._recursion.squares[-1], ())
        rest = result.isnan().nonzero(as_tuple=True)
        if len(rest[0]):
            pairs = Pairs(rows.expand_as(gram)[rest], columns.expand_as(gram)[rest])
            result[rest] = self._recursion.kernels(gram[rest], pairs, every_layer=False)[0]
        return result[None]
