"""One-dimensional integrals at thousands of scales, for the price of a few dozen.

A Gaussian average is analytic in log s whatever the activation, so it interpolates to rounding.
The nodes lie on a fixed grid of cells, so that layers and calls share their integrals.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from numpy.polynomial import legendre
from torch import Tensor

from ...arguments import AccuracyError
from ...networks.activations import Activation
from .adaptive_quadrature import ORDER, gauss_rule, to_series
from .polynomial_pieces import band_of, pieces_of
from .single_integrals import Sensitivities, SingleIntegrals

_DIRECT = 48  # up to this many scales, each is integrated
_WIDEST = math.log(2)  # range of log s in one cell
_LEAST_IN_A_CELL = 4  # scales, on average, that repay its nodes
_SAMPLES = 48  # steps of log s in a group, at which its series' tails are found
_TOLERANCE = 4e-14
_INTERPOLATION_GAIN = 4  # about the most by which it amplifies errors at the nodes


def _resolved(values: Tensor) -> bool:
    """Whether the polynomial through values [..., ORDER] has died out at its top degrees."""
    return bool((values @ to_series()[:, -3:]).abs().max() < _TOLERANCE)


class HermitePiece(NamedTuple):
    """The coefficients at some sorted scales: `table`'s rows, or the norm times weighted sums of them."""

    scales: Tensor
    norm: Tensor
    table: Tensor  # [scales or nodes, terms]
    weights: Tensor | None = None  # [scales, nodes]

    def values(self, numbers: Tensor) -> Tensor:
        """[numbers, terms], for the scales with these numbers."""
        if self.weights is None:
            return self.table[numbers]
        weights = self.weights.index_select(0, numbers).mul_(self.norm[numbers, None])
        return weights @ self.table

    def sample(self) -> tuple[Tensor, Tensor]:
        """All terms and the norm, at scales so close that those between them hold nothing new."""
        numbers = torch.arange(len(self.scales), device="cpu")
        if len(numbers) > _SAMPLES:
            steps = (self.scales / self.scales[0]).log()
            is_first = (steps * (_SAMPLES / steps[-1])).floor().diff() > 0
            numbers = torch.cat([numbers[:1], numbers[1:][is_first], numbers[-1:]])
        return self.values(numbers), self.norm[numbers]


class _Cell:
    """The integrals at the nodes of the range of log s from `number` · `width` to the next."""

    def __init__(self, activation: Activation, width: float, number: int) -> None:
        self.width, self.number = width, number
        ends = width * torch.tensor([number, number + 1], dtype=torch.float64, device="cpu")
        self._at_nodes = SingleIntegrals(activation, gauss_rule(ends[0], ends[1])[0].exp())
        self.middle_norm = self._at_nodes.norm[ORDER // 2]
        self.log_norm = (self._at_nodes.norm / self.middle_norm).log()
        self._coefficients: dict[int, Tensor | None] = {}

    @cached_property
    def sensitivities(self) -> Sensitivities:
        return self._at_nodes.sensitivities()

    def _edges(self) -> Tensor | None:
        """For undeclared kinks, each of which bisection leaves with dozens of edges at each node."""
        nodes = self._at_nodes
        if not nodes.activation.features:
            return None
        pieces = pieces_of(nodes.activation, int(band_of(nodes.scales[-1])))
        is_covered = pieces and pieces.edges[-1] >= nodes.reach * nodes.scales[-1]
        return pieces.edges if pieces and is_covered else None

    def coefficients(self, terms: int) -> Tensor | None:
        """[nodes, terms] at unit norm; None if they vary too fast for the nodes."""
        if terms not in self._coefficients:
            unit = self._at_nodes.hermite(terms, self._edges()) / self._at_nodes.norm
            self._coefficients[terms] = unit.T if _resolved(unit) else None
        return self._coefficients[terms]


def _resolved_cell(activation: Activation, width: float, number: int) -> _Cell | None:
    try:
        cell = _Cell(activation, width, number)
    except AccuracyError:  # perhaps only at scales that no input has
        return None
    return cell if _resolved(cell.log_norm) else None


class _InterpolatedIntegrals:
    """What `SingleIntegrals` gives, for scales in one cell."""

    def __init__(self, activation: Activation, scales: Tensor, cell: _Cell) -> None:
        self._activation, self._scales, self._cell = activation, scales, cell
        place = (scales / math.exp(cell.number * cell.width)).log() / cell.width
        basis = legendre.legvander((2 * place - 1).numpy(), ORDER - 1)
        self._weights = torch.from_numpy(basis) @ to_series().T
        self.norm = (self._weights @ cell.log_norm).exp() * cell.middle_norm

    def sensitivities(self) -> Sensitivities:
        at_nodes = self._cell.sensitivities
        return Sensitivities(
            norm_error=(_INTERPOLATION_GAIN * at_nodes.norm_error.max()).expand_as(self.norm),
            elasticity=self._weights @ at_nodes.elasticity,
            drift=(self._weights @ at_nodes.drift).abs(),
            steepness=(self._weights @ at_nodes.steepness).abs(),
        )

    def hermite_pieces(self, terms: int) -> list[HermitePiece]:
        if (table := self._cell.coefficients(terms)) is not None:
            return [HermitePiece(self._scales, self.norm, table, self._weights)]
        halves = scale_groups(self._activation, self._scales, self._cell.width / 2)
        return hermite_pieces(halves, terms)


Group = SingleIntegrals | _InterpolatedIntegrals


def hermite_pieces(groups: Sequence[Group], terms: int) -> list[HermitePiece]:
    pieces = []
    for group in groups:
        if isinstance(group, SingleIntegrals):
            pieces.append(HermitePiece(group.scales, group.norm, group.hermite(terms).T))
        else:
            pieces += group.hermite_pieces(terms)
    return pieces


def scale_groups(activation: Activation, scales: Tensor, width: float = _WIDEST) -> list[Group]:
    """Consecutive groups of the sorted, distinct `scales`, in cells of at most this `width`."""
    if len(scales) <= _DIRECT:
        return [SingleIntegrals(activation, scales)]
    if scales[0] == 0:
        return [SingleIntegrals(activation, scales[:1]), *scale_groups(activation, scales[1:])]
    numbers, counts = (scales.log() / width).floor().unique_consecutive(return_counts=True)
    if len(scales) < _LEAST_IN_A_CELL * len(numbers) or not numbers.isfinite().all():
        return [SingleIntegrals(activation, some) for some in scales.split(_DIRECT)]
    groups: list[Group] = []
    for number, some in zip(numbers.tolist(), scales.split(counts.tolist())):
        if cell := activation.cached(_resolved_cell, width, int(number)):
            groups.append(_InterpolatedIntegrals(activation, some, cell))
        else:
            groups += scale_groups(activation, some, width / 2)
    return groups
