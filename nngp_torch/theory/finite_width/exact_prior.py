"""The exact law of the readout of linear and ReLU networks, for one input and no biases.

Kᴸ / Kᴸ_∞ is a product of independent factors: χ²_n / n for a linear layer, and 2 χ²_m / n with
m ~ Binomial(n, ½) for a ReLU layer. The readout is √Σ^(L+1) times a standard normal.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor

from ...arguments import whole_number
from ...display import Displayed
from ...inputs import Values, as_float64
from ...networks.activations import NAMED
from ...networks.network import Inputs, Network, dense_chain
from ...networks.program.chain import DenseChain
from .mellin import invert

_IS_RELU = {NAMED["identity"]: False, NAMED["abs"]: False, NAMED["relu"]: True}
_NEGLIGIBLE = 45.0  # in the exponent
_LARGEST_EXPONENT = 700  # float64 ends near exp(709)
_STIRLING_FROM = 1e3


def _active_neurons(width: int, relu: bool) -> tuple[np.ndarray, np.ndarray]:
    """The possible numbers of active neurons, from one up, and their log probabilities."""
    if not relu:
        return np.array([width]), np.zeros(1)
    # In a wide layer the summand is so smooth that a coarser lattice gives the same sum.
    stride = math.isqrt(width) // 4 if width > 2000 else 1
    counts = np.arange(width // 2 % stride or stride, width + 1, stride)
    weights = stats.binom.logpmf(counts, width, 0.5)
    return counts, weights - special.logsumexp(weights) + math.log1p(-(0.5**width))


def _log_gamma_ratio(a: np.ndarray, p: np.ndarray) -> np.ndarray:
    """log Γ(a + p) − log Γ(a) − p log a, by Stirling's series where the two would cancel."""
    if a.min() < _STIRLING_FROM:
        return special.loggamma(a + p) - special.loggamma(a) - p * np.log(a)
    return (a + p - 0.5) * special.log1p(p / a) - p - p / (12 * a * (a + p))


@dataclass(frozen=True)
class _Factor:
    """χ²_m / mean for m active neurons, which `repeats` layers of the network contribute."""

    repeats: int
    mean: float  # of m
    counts: np.ndarray  # the values of m, from one up
    log_probabilities: np.ndarray

    @classmethod
    def of(cls, width: int, relu: bool, repeats: int) -> Self:
        return cls(repeats, width / 2 if relu else width, *_active_neurons(width, relu))

    def log_moment(self, orders: np.ndarray) -> np.ndarray:
        """log E[factor^order; m > 0] of all the repeats, for orders that share their real part."""

        def log_terms(chosen: np.ndarray, orders: np.ndarray) -> np.ndarray:
            m, weights = self.counts[chosen, None], self.log_probabilities[chosen, None]
            return weights + _log_gamma_ratio(m / 2, orders) + orders * np.log(m / self.mean)

        sizes = log_terms(np.arange(len(self.counts)), orders[:1].real)[:, 0]
        largest = sizes.max()
        terms = log_terms(sizes > largest - _NEGLIGIBLE, orders)
        return self.repeats * (np.log(np.exp(terms - largest).sum(0) + 1e-300) + largest)


def _ordinary(y: Tensor) -> Tensor:
    """Where the law needs the inverse Mellin transform."""
    return (y != 0) & y.isfinite()


class ExactPrior(Displayed):
    """The readout's law. `pdf` leaves out the `atom` at zero, which `cdf` and `sf` count."""

    def __init__(self, chain: DenseChain, x: Tensor, width: int) -> None:
        feature = "the exact prior"
        chain.require_gaussian(feature, readout_too=True)
        features = chain.features(x).detach()
        affines = [chain.affine(layer) for layer in range(1, chain.depth + 2)]
        if len(features) != 1 or not features.any():
            raise ValueError(f"x must be one input, not zero, for {feature}")
        if any(affine.bias_var for affine in affines):
            raise ValueError(f"bias_var must be 0 for {feature}")
        if any(layer.activation not in _IS_RELU for layer in chain.layers):
            raise ValueError(f"activation must be identity, abs or relu for {feature}")
        layers = list(
            zip(chain.widths(width), (_IS_RELU[layer.activation] for layer in chain.layers))
        )
        self._factors = [_Factor.of(n, relu, count) for (n, relu), count in Counter(layers).items()]
        relu_widths = [n for n, relu in layers if relu]
        self.log_variance = (
            math.log(float(features.square().mean()))
            + math.fsum(math.log(affine.weight_var) for affine in affines)
            - len(relu_widths) * math.log(2)
        )
        self.atom = -math.expm1(sum(math.log1p(-(0.5**n)) for n in relu_widths))
        # To first order in 1/N.
        self.leading_kurtosis = 3 * sum((5 if relu else 2) / n for n, relu in layers)

    @property
    def variance(self) -> float:
        return self.moment(2)

    def _log_moment(self, orders: np.ndarray) -> np.ndarray:
        """log E[|z|^s; z ≠ 0] for the readout z in units of its deviation."""
        half = orders / 2
        normal = special.loggamma(0.5 + half) + half * math.log(2) - math.log(math.pi) / 2
        return normal + sum(factor.log_moment(half) for factor in self._factors)

    def moment(self, order: int) -> float:
        """E[readout^order]."""
        order = whole_number("order", order, low=0)
        if order == 0:
            return 1.0
        if order % 2:
            return 0.0
        log = self._log_moment(np.array([complex(order)]))[0].real + order * self.log_variance / 2
        if abs(log) > _LARGEST_EXPONENT:
            raise ValueError(
                f"order {order} gives a moment of exp({log:.0f}), outside float64's range"
            )
        return math.exp(log)

    def _inverted(self, y: Values, tail: bool) -> tuple[Tensor, Tensor, Tensor]:
        y = as_float64("y", y, allow_infinite=True).detach()
        logs = y[_ordinary(y)].abs().log().cpu().numpy()
        log, upper = invert(self._log_moment, logs - self.log_variance / 2, tail)
        return y, torch.from_numpy(log).to(y.device), torch.from_numpy(upper).to(y.device)

    def pdf(self, y: Values) -> Tensor:
        """The density at each y, without the atom."""
        y, log, _ = self._inverted(y, tail=False)
        result = torch.full_like(y, self._density_at_zero())
        result[_ordinary(y)] = (log - y[_ordinary(y)].abs().log()).exp() / 2
        return result.masked_fill(y.isinf(), 0.0)

    def _density_at_zero(self) -> float:
        log = -(self.log_variance + math.log(2 * math.pi)) / 2
        for factor in self._factors:
            one_neuron_may_be_active = factor.counts[0] == 1 or len(factor.counts) > 1
            if one_neuron_may_be_active:
                return math.inf
            log += factor.log_moment(np.array([-0.5]))[0]
        return float(np.exp(log))

    def sf(self, y: Values) -> Tensor:
        """Pr(readout > y)."""
        y, log, upper = self._inverted(y, tail=True)
        beyond = torch.full_like(y, (1 - self.atom) / 2).masked_fill(y.isinf(), 0.0)
        beyond[_ordinary(y)] = torch.where(upper, log.exp(), 1 - self.atom - log.exp()) / 2
        return torch.where(y < 0, 1 - beyond, beyond)

    def cdf(self, y: Values) -> Tensor:
        """Pr(readout ≤ y)."""
        y = as_float64("y", y, allow_infinite=True)
        return self.sf(-y) + self.atom * (y == 0)


def exact_prior(net: Network, x: Inputs, width: int = 256) -> ExactPrior:
    """The law of the readout at finite width.

    net: a chain of dense layers with Gaussian weights, no biases, and identity, abs or relu.
    x: one input, [1, n₀].
    width: N.
    """
    chain, x = dense_chain(net, x, "the exact prior", width)
    return ExactPrior(chain.with_numbers(), x, width)
