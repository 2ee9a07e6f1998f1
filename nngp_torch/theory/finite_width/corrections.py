"""The 1/N terms of the kernel's mean and covariance, for Gaussian weights.

C^ℓ = Cov(φφᵀ) / α_ℓ + J C^(ℓ-1) Jᵀ and D^ℓ = J D^(ℓ-1) + ½ H : C^(ℓ-1).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...arguments import AccuracyError, flag, whole_number
from ...inputs import as_inputs, distinct_rows
from ...memory import require_memory
from ...networks.mlp import MLP, require_mlp
from ...networks.network import Network
from ...torch_settings import in_any_mode
from ...workers import exact_arithmetic
from ..limit.api import kernels
from ..limit.diagonal import Step, diagonal_steps
from .fluctuations import REPLICATES, full_noise, pair_noise
from .linearisation import Jacobian, Linearisation

MOST_COVARIANCE_INPUTS = 32


@dataclass(frozen=True)
class Corrections:
    """Coefficients of 1/N, for layers 0 … L."""

    mean: Tensor  # [L+1, P, P]
    variance: Tensor  # of each entry, [L+1, P, P]
    covariance: Tensor | None = None  # [L+1, P, P, P, P]
    covariance_error: Tensor | None = None  # its standard error, from the integration


class Expanded:
    """The limit over the distinct inputs, on the CPU, with each layer's derivatives."""

    def __init__(self, net: MLP, x: Any, feature: str) -> None:
        require_mlp(net, feature).require_gaussian(feature)
        distinct, index = distinct_rows(as_inputs("x", x).detach().cpu())
        self.net, self.index = net, torch.arange(len(distinct)) if index is None else index
        self._x = distinct
        with torch.no_grad():
            self.kernels = kernels(net, distinct)
        squares = self.kernels.diagonal(dim1=1, dim2=2)
        if (squares[squares > 0].log10().abs() > 90).any():
            raise AccuracyError(
                f"the kernel is beyond 1e±90, where float64 can't hold {feature}; "
                "move weight_var toward its critical value"
            )

    def layers(self) -> Iterator[tuple[Step, Linearisation]]:
        for step, below in zip(diagonal_steps(self.net, self._x), self.kernels):
            yield step, Linearisation(step, below)

    def jacobians(self, device: torch.device | None = None) -> list[Jacobian]:
        return [pairs.jacobian(device) for _, pairs in self.layers()]


@in_any_mode
def corrections(net: MLP, x: Any, covariance: bool = False) -> Corrections:
    """E K^ℓ ≈ K^ℓ_∞ + mean / N, and Cov K^ℓ ≈ covariance / N."""
    require_mlp(net, "corrections")
    x, covariance = as_inputs("x", x), flag("covariance", covariance)
    points, layers = len(x), net.depth + 1
    if covariance:
        whole_number(
            "x: with covariance=True, the number of inputs", points, high=MOST_COVARIANCE_INPUTS
        )
    size = points**2 * (60 + 5 * layers) + covariance * points**4 * 4 * (REPLICATES + layers)
    require_memory(8 * size, torch.device("cpu"), "the number of inputs or the depth")
    limit = Expanded(net, x, "corrections")
    with exact_arithmetic():
        results = [
            torch.stack([torch.zeros_like(each[0]), *each])
            for each in zip(*_recursion(limit, covariance))
        ]
    for axis in range(1, 5):
        results = [
            each.index_select(axis, limit.index) if each.ndim > axis else each for each in results
        ]
    return Corrections(*(each.to(x.device) for each in results))


def _recursion(limit: Expanded, with_covariance: bool) -> Iterator[tuple[Tensor, ...]]:
    shift, points = torch.zeros_like(limit.kernels[0]), limit.kernels.shape[1]
    variance, triple = shift.diagonal(), shift.new_zeros(points * (points - 1) // 2, 3, 3)
    full = shift.new_zeros(1, 1, 1, 1, 1).expand(1, *[points] * 4)
    for (step, pairs), layer, kernel in zip(limit.layers(), limit.net.layers, limit.kernels[1:]):
        jacobian, noise = pairs.jacobian(), pair_noise(step, pairs, kernel)
        curved = pairs.matrix(
            pairs.diagonal_curvature * variance, (pairs.pair_curvature * triple).sum((1, 2))
        )
        shift = jacobian(shift) + curved / 2
        slope = torch.zeros_like(triple)
        slope[:, 0, 0] = pairs.diagonal_slope[pairs.rows]
        slope[:, 2, 2] = pairs.diagonal_slope[pairs.columns]
        slope[:, 1] = pairs.pair_slope
        triple = noise[1] / layer.ratio + slope @ triple @ slope.mT
        variance = noise[0] / layer.ratio + pairs.diagonal_slope.square() * variance
        result: tuple[Tensor, ...] = (shift, pairs.matrix(variance, triple[:, 1, 1].clamp(min=0)))
        if with_covariance:
            full = _passed_on(full, jacobian) + full_noise(step, pairs, kernel, noise) / layer.ratio
            result += (full.mean(0), full.std(0) / REPLICATES**0.5)
        yield result


def _passed_on(covariances: Tensor, jacobian: Jacobian) -> Tensor:
    """J C Jᵀ, for each C of [replicates, P, P, P, P]."""
    return jacobian(jacobian(covariances).permute(0, 3, 4, 1, 2))


def covariance_replicates(limit: Expanded) -> Tensor:
    """Independent estimates [replicates, L+1, P, P, P, P] of N Cov K, over the distinct inputs.

    They are for uses that invert a singular kernel, and so amplify any error in its null directions.
    """
    covariances = [limit.kernels.new_zeros(REPLICATES, *[limit.kernels.shape[1]] * 4)]
    with exact_arithmetic():
        for (step, pairs), layer, kernel in zip(
            limit.layers(), limit.net.layers, limit.kernels[1:]
        ):
            noise = full_noise(step, pairs, kernel, None) / layer.ratio
            covariances.append(_passed_on(covariances[-1], pairs.jacobian()) + noise)
    return torch.stack(covariances, 1)


def leading_terms(net: Network, x: Tensor, tested: Tensor) -> dict[str, Tensor]:
    """Coefficients [L] of what `convergence` measures; those of neurons average over `tested`."""
    net = require_mlp(net, "corrections")
    terms, limit = corrections(net, x), kernels(net, x)
    size = limit[1:].square().sum((1, 2))
    square, noise = (each.diagonal(dim1=1, dim2=2)[:, tested] for each in (limit, terms.variance))
    variance = net.weight_var * square[:-1] + net.bias_var
    dependence = net.weight_var**2 * noise[:-1] / variance.square()
    # A layer's Σ follows the mean square of h below it, which has the noise 2/n of a χ² as well.
    with exact_arithmetic():
        elasticity = torch.stack(
            [step.moments.elasticity for step in diagonal_steps(net, x[tested])]
        )
    ratios = square.new_tensor([layer.ratio for layer in net.layers])[:, None]
    passed_on = (net.weight_var * square[1:] * elasticity * (2 / ratios + dependence)).roll(1, 0)
    return {
        "kernel_rms_error": (terms.variance[1:].sum((1, 2)) / size).sqrt(),
        "kernel_bias": (terms.mean[1:] * limit[1:]).sum((1, 2)) / size,
        "excess_kurtosis": 3 * dependence.mean(1),
        "neuron_dependence": dependence.mean(1),
        "layer_dependence": (passed_on / variance).mean(1),
    }
