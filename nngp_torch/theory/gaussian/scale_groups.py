"""One-dimensional integrals at thousands of scales, for the price of a few dozen.

A Gaussian average is analytic in log s whatever the activation, so it interpolates to rounding.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from numpy.polynomial import legendre
from torch import Tensor

from ...networks.activations import Activation
from .adaptive_quadrature import ORDER, gauss_rule, to_series
from .single_integrals import Sensitivities, SingleIntegrals

_DIRECT = 48  # up to this many scales, each is integrated
_WIDEST = 2.0  # range of log s in one group
_SAMPLES = 128  # steps of log s in a group, at which its series' tails are found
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


class _InterpolatedIntegrals:
    """What `SingleIntegrals` gives, from those at a few scales between the extremes."""

    def __init__(self, activation: Activation, scales: Tensor) -> None:
        self._activation, self._scales = activation, scales
        place = (scales / scales[0]).log()
        nodes = gauss_rule(place[0], place[-1])[0]
        self._at_nodes = SingleIntegrals(activation, scales[0] * nodes.exp())
        basis = legendre.legvander((2 * place / place[-1] - 1).numpy(), ORDER - 1)
        self._weights = torch.from_numpy(basis) @ to_series().T
        middle = self._at_nodes.norm[ORDER // 2]
        log_norm = (self._at_nodes.norm / middle).log()
        self.resolved = _resolved(log_norm)
        self.norm = (self._weights @ log_norm).exp() * middle

    def sensitivities(self) -> Sensitivities:
        at_nodes = self._at_nodes.sensitivities()
        return Sensitivities(
            norm_error=(_INTERPOLATION_GAIN * at_nodes.norm_error.max()).expand_as(self.norm),
            elasticity=self._weights @ at_nodes.elasticity,
            drift=(self._weights @ at_nodes.drift).abs(),
            steepness=(self._weights @ at_nodes.steepness).abs(),
        )

    def hermite_pieces(self, terms: int) -> list[HermitePiece]:
        unit = self._at_nodes.hermite(terms) / self._at_nodes.norm
        if _resolved(unit):
            return [HermitePiece(self._scales, self.norm, unit.T, self._weights)]
        halves = (scale_groups(self._activation, half) for half in self._scales.chunk(2))
        return hermite_pieces([group for groups in halves for group in groups], terms)


Group = SingleIntegrals | _InterpolatedIntegrals


def hermite_pieces(groups: Sequence[Group], terms: int) -> list[HermitePiece]:
    pieces = []
    for group in groups:
        if isinstance(group, SingleIntegrals):
            pieces.append(HermitePiece(group.scales, group.norm, group.hermite(terms).T))
        else:
            pieces += group.hermite_pieces(terms)
    return pieces


def scale_groups(activation: Activation, scales: Tensor) -> list[Group]:
    """Consecutive groups of the sorted, distinct `scales`."""
    if len(scales) <= _DIRECT:
        return [SingleIntegrals(activation, scales)]
    if scales[0] == 0:
        return [SingleIntegrals(activation, scales[:1]), *scale_groups(activation, scales[1:])]
    if (scales[-1] / scales[0]).log() < _WIDEST:
        group = _InterpolatedIntegrals(activation, scales)
        if group.resolved:
            return [group]
    middle = int(torch.searchsorted(scales, scales[0].sqrt() * scales[-1].sqrt()))
    middle = min(max(1, middle), len(scales) - 1)
    return scale_groups(activation, scales[:middle]) + scale_groups(activation, scales[middle:])
