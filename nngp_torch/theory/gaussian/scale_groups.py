"""One-dimensional integrals at thousands of scales, for the price of a few dozen.

A Gaussian average is analytic in log s whatever the activation, so it interpolates to rounding.
"""

import torch
from numpy.polynomial import legendre
from torch import Tensor

from ...networks.activations import Activation
from .adaptive_quadrature import ORDER, gauss_rule, to_series
from .single_integrals import Sensitivities, SingleIntegrals

_DIRECT = 48  # up to this many scales, each is integrated
_WIDEST = 2.0  # range of log s in one group
_TOLERANCE = 4e-14
_INTERPOLATION_GAIN = 4  # about the most by which it amplifies errors at the nodes


def _resolved(values: Tensor) -> bool:
    """Whether the polynomial through values [..., ORDER] has died out at its top degrees."""
    return bool((values @ to_series()[:, -3:]).abs().max() < _TOLERANCE)


class _InterpolatedIntegrals:
    """What `SingleIntegrals` gives, from those at a few scales between the extremes."""

    def __init__(self, activation: Activation, scales: Tensor) -> None:
        self._activation, self._scales = activation, scales
        place = (scales / scales[0]).log()
        nodes = gauss_rule(place[0], place[-1])[0]
        self._at_nodes = SingleIntegrals(activation, scales[0] * nodes.exp())
        basis = legendre.legvander((2 * place / place[-1] - 1).numpy(), ORDER - 1)
        self._weights = to_series() @ torch.from_numpy(basis).T
        middle = self._at_nodes.norm[ORDER // 2]
        log_norm = (self._at_nodes.norm / middle).log()
        self.resolved = _resolved(log_norm)
        self.norm = (log_norm @ self._weights).exp() * middle

    def sensitivities(self) -> Sensitivities:
        at_nodes = self._at_nodes.sensitivities()
        return Sensitivities(
            norm_error=(_INTERPOLATION_GAIN * at_nodes.norm_error.max()).expand_as(self.norm),
            elasticity=at_nodes.elasticity @ self._weights,
            drift=(at_nodes.drift @ self._weights).abs(),
            steepness=(at_nodes.steepness @ self._weights).abs(),
        )

    def hermite(self, terms: int) -> Tensor:
        unit = self._at_nodes.hermite(terms) / self._at_nodes.norm
        if _resolved(unit):
            return unit @ self._weights * self.norm
        halves = (scale_groups(self._activation, half) for half in self._scales.chunk(2))
        return torch.cat([group.hermite(terms) for groups in halves for group in groups], 1)


def scale_groups(
    activation: Activation, scales: Tensor
) -> list[SingleIntegrals | _InterpolatedIntegrals]:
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
