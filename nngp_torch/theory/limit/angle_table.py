"""The whole network as one tabulated function of the angle between two inputs.

That holds for inputs of equal norm, and for any inputs if the network has no scale of its own.
"""

import math

import torch
from torch import Tensor

from ...inputs import reciprocal
from ...primitives.arrays import asin_
from ..gaussian.adaptive_quadrature import refine
from .pair_pass import PairPass
from .pairs import Pairs
from .rounding.growth import BUDGET
from .rules.base import Entries
from .rules.channels import Weights
from .rules.nonlinear import Activate

_INTERVALS = 2**13
_EQUAL = 1e-13  # relative spread of K⁰'s diagonal
_STILL_EQUAL = 1e-11  # the same at later layers
_LEAST_PAIRS = 2**16  # below this, the recursion itself is quicker
_LEAST_CLOSED_FORMS = 3  # the same, for activations that all have one
_TOLERANCE = 1e-10
_NODES = (0.038, 0.309, 0.691, 0.962)  # Chebyshev points within an interval


def worth_a_table(rules: PairPass, pairs: int) -> bool:
    """For the one output of `rules`, at this many pairs."""
    if pairs < _LEAST_PAIRS or rules.chain is None or len(rules.outputs) > 1:
        return False
    activations = [rule.activation for rule in rules.chain if isinstance(rule, Activate)]
    is_cheap = len(activations) < _LEAST_CLOSED_FORMS and all(
        phi.closed_form for phi in activations
    )
    variances = [rules.statistics.variances[rule.slot] for rule in rules.chain]
    if is_cheap or not variances[-1][0]:
        return False
    weights = [rule for rule in rules.chain if isinstance(rule, Weights)]
    has_bias = any(rule.affine(rules.statistics).bias_var for rule in weights)
    if not has_bias and all(phi.degree is not None for phi in activations):
        return True
    spreads = [float((each.max() - each.min()) / each[0]) for each in variances]
    return spreads[0] < _EQUAL and max(spreads) < _STILL_EQUAL


class AngleTable:
    """Cubic pieces. An interval where they, or the recursion, fall short of the accuracy is NaN."""

    def __init__(self, rules: PairPass) -> None:
        assert rules.chain is not None
        self._rules, self._gram = rules, rules.chain[0]
        self._first = rules.statistics.variances[self._gram.slot]  # K⁰'s diagonal
        self._last = rules.statistics.variances[rules.outputs[0]]
        self._inverse, self._norm = reciprocal(self._first.sqrt()), self._last.sqrt()
        self._doubtful: list[Tensor] = []  # the angles at which the recursion wasn't accurate
        self._pieces = self._fitted_pieces().to(self._first.device)

    def _fitted_pieces(self) -> Tensor:
        """[intervals, 4]: the coefficients, in the position within each interval."""
        edges = torch.linspace(0, math.pi, 5, dtype=torch.float64)[None]
        fit = refine(self._correlation, edges, noise=self._rules.tolerance, rounds=9)
        starts = torch.arange(_INTERVALS, dtype=torch.float64)[:, None]
        nodes = edges.new_tensor([*_NODES, 0.5])  # the last one tests the piece
        values, errors = fit.at((starts + nodes) * (math.pi / _INTERVALS))
        powers = nodes[:, None] ** torch.arange(4)
        pieces = torch.linalg.solve(powers[:4], values[:, :4].T).T
        error = errors.amax(1) + (pieces @ powers[4] - values[:, 4]).abs()
        angles = (starts[:, 0] + 0.5) * (math.pi / _INTERVALS)
        for doubtful in (each for each in self._doubtful if len(each)):
            # Rounding is amplified around a parallel or an opposite pair, so at the two ends.
            margin = 2 * torch.minimum(doubtful, math.pi - doubtful).max() + math.pi / _INTERVALS
            error[torch.minimum(angles, math.pi - angles) < margin] = math.inf
        pieces[~(error < _TOLERANCE)] = math.nan
        return pieces

    def _correlation(self, _: Tensor, angles: Tensor) -> Tensor:
        """Of the last layer, for two inputs with the norm of the first one."""
        gram = (float(self._first[0]) * angles.cos()).to(self._first.device)
        first = torch.zeros(1, 1, dtype=torch.long, device=gram.device)
        kernels, error = self._rules.estimate(Pairs(first, first, apart=True), gram)
        if error is not None:
            self._doubtful.append(angles[~(error.cpu() < BUDGET / 2)])
        return kernels[0].cpu() / float(self._last[0])

    def kernels(self, pairs: Pairs) -> Tensor:
        """[1, rows, columns]."""
        rows, columns = pairs.rows, pairs.columns
        at = Entries(self._rules.statistics, pairs, (), crossed=False, masked=False, tolerance=0)
        gram = self._gram.kernel([], at)
        place = asin_((gram * -self._inverse[rows]).mul_(self._inverse[columns]).clamp_(-1, 1))
        place.mul_(_INTERVALS / math.pi).add_(_INTERVALS / 2).clamp_(min=0)
        interval = place.int().clamp_(max=_INTERVALS - 1)
        place -= interval
        a, b, c, d = self._pieces.index_select(0, interval.flatten()).T.unflatten(1, gram.shape)
        result = a.addcmul(place, b.addcmul(place, c.addcmul(place, d)))
        result.mul_(self._norm[rows]).mul_(self._norm[columns])
        if at.has_diagonal:
            result = at.with_diagonal(result, at.on_diagonal(self._last))
        rest = result.isnan().nonzero(as_tuple=True)
        if len(rest[0]):
            others = Pairs(rows.expand_as(gram)[rest], columns.expand_as(gram)[rest])
            result[rest] = self._rules.kernels(others, gram[rest])[0]
        return result[None]
