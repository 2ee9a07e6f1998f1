"""The exact law of the readout of linear and ReLU networks, for one input and no biases.

Kᴸ / Kᴸ_∞ is a product of independent factors: χ²_n / n for a linear layer, and 2 χ²_m / n with
m ~ Binomial(n, ½) for a ReLU layer. The readout is √Σ^(L+1) times a standard normal.
"""

import math
from collections import Counter
from typing import Any

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor

from ...arguments import whole_number
from ...inputs import as_float64, as_inputs
from ...networks.activations import NAMED
from ...networks.mlp import MLP, require_mlp
from .mellin import invert

_IS_RELU = {NAMED["identity"]: False, NAMED["abs"]: False, NAMED["relu"]: True}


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
    if a.min() < 1e3:
        return special.loggamma(a + p) - special.loggamma(a) - p * np.log(a)
    return (a + p - 0.5) * special.log1p(p / a) - p - p / (12 * a * (a + p))


def _ordinary(y: Tensor) -> Tensor:
    """Where the law needs the inverse Mellin transform."""
    return (y != 0) & y.isfinite()


class ExactPrior:
    """`pdf` is the density apart from the `atom` at zero; `cdf` and `sf` count the atom."""

    def __init__(self, net: MLP, x: Any, width: int) -> None:
        feature = "the exact prior"
        require_mlp(net, feature).require_gaussian(feature)
        x = as_inputs("x", x)
        if len(x) != 1 or not x.any():
            raise ValueError(f"x must be one input, not zero, for {feature}")
        if net.bias_var:
            raise ValueError(f"bias_var must be 0 for {feature}")
        if any(layer.activation not in _IS_RELU for layer in net.layers):
            raise ValueError(f"activation must be identity, abs or relu for {feature}")
        layers = Counter(
            (n, _IS_RELU[each.activation]) for n, each in zip(net.widths(width), net.layers)
        )
        self._factors = [
            (count, n / (1 + relu), *_active_neurons(n, relu))
            for (n, relu), count in layers.items()
        ]
        relus = sum(count * relu for (_, relu), count in layers.items())
        self.log_variance = (
            math.log(float(x.square().mean()))
            + (net.depth + 1) * math.log(net.weight_var)
            - relus * math.log(2)
        )
        self.atom = -math.expm1(
            sum(c * math.log1p(-(0.5**n)) for (n, relu), c in layers.items() if relu)
        )
        # To first order in 1/N.
        self.leading_kurtosis = 3 * sum(
            c * (5 if relu else 2) / n for (n, relu), c in layers.items()
        )

    @property
    def variance(self) -> float:
        return self.moment(2)

    def _log_moment(self, orders: np.ndarray) -> np.ndarray:
        """log E[|z|^s; z ≠ 0] for the readout z in units of its deviation."""
        half = orders / 2
        total = special.loggamma(0.5 + half) + half * math.log(2) - math.log(math.pi) / 2
        for repeats, mean, counts, weights in self._factors:
            real = half[0].real
            size = weights + _log_gamma_ratio(counts / 2, real) + real * np.log(counts / mean)
            kept = size > size.max() - 45
            m, largest = counts[kept, None], size.max()
            terms = weights[kept, None] + _log_gamma_ratio(m / 2, half) + half * np.log(m / mean)
            total = total + repeats * (np.log(np.exp(terms - largest).sum(0) + 1e-300) + largest)
        return total

    def moment(self, order: int) -> float:
        order = whole_number("order", order, low=0)
        if order % 2 or not order:
            return float(not order)
        log = self._log_moment(np.array([complex(order)]))[0].real + order * self.log_variance / 2
        if abs(log) > 700:
            raise ValueError(
                f"order {order} gives a moment of exp({log:.0f}), outside float64's range"
            )
        return math.exp(log)

    def _inverted(self, y: Any, tail: bool) -> tuple[Tensor, Tensor, Tensor]:
        y = as_float64("y", y, allow_infinite=True).detach()
        logs = y[_ordinary(y)].abs().log().cpu().numpy()
        log, upper = invert(self._log_moment, logs - self.log_variance / 2, tail)
        return y, torch.from_numpy(log).to(y.device), torch.from_numpy(upper).to(y.device)

    def pdf(self, y: Any) -> Tensor:
        y, log, _ = self._inverted(y, tail=False)
        result = torch.full_like(y, self._density_at_zero())
        result[_ordinary(y)] = (log - y[_ordinary(y)].abs().log()).exp() / 2
        return result.masked_fill(y.isinf(), 0.0)

    def _density_at_zero(self) -> float:
        log = -(self.log_variance + math.log(2 * math.pi)) / 2
        for repeats, mean, counts, weights in self._factors:
            if counts[0] == 1 or len(counts) > 1:  # one active neuron makes it diverge
                return math.inf
            terms = (
                weights + _log_gamma_ratio(counts / 2, np.array(-0.5)) - np.log(counts / mean) / 2
            )
            log += repeats * special.logsumexp(terms)
        return float(np.exp(log))

    def sf(self, y: Any) -> Tensor:
        """Pr(readout > y)."""
        y, log, upper = self._inverted(y, tail=True)
        beyond = torch.full_like(y, (1 - self.atom) / 2).masked_fill(y.isinf(), 0.0)
        beyond[_ordinary(y)] = torch.where(upper, log.exp(), 1 - self.atom - log.exp()) / 2
        return torch.where(y < 0, 1 - beyond, beyond)

    def cdf(self, y: Any) -> Tensor:
        y = as_float64("y", y, allow_infinite=True)
        return self.sf(-y) + self.atom * (y == 0)


def exact_prior(net: MLP, x: Any, width: int = 256) -> ExactPrior:
    """The law of the readout at finite width, for the one input x [1, n₀]."""
    return ExactPrior(net, x, width)
