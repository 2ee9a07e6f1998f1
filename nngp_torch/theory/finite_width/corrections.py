"""The 1/N terms of the kernel's mean and covariance, for Gaussian weights.

C^ℓ = Cov(φφᵀ) / α_ℓ + J C^(ℓ-1) Jᵀ and D^ℓ = J D^(ℓ-1) + ½ H : C^(ℓ-1).
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from ...arguments import flag, whole_number
from ...display import KERNELS, Displayed
from ...memory import require_memory
from ...networks.network import Inputs, Network, dense_chain
from ...networks.program.operations import Affine
from ...torch_settings import in_any_mode
from ...workers import exact_arithmetic
from .chain_limit import ChainLimit
from .fluctuations import REPLICATES, PairCovariances, full_noise
from .linearisation import Jacobian, Linearisation

MOST_COVARIANCE_INPUTS = 32
_KERNELS_FOR_A_MAP = 60  # the memory of one layer's finite differences
_KERNELS_FOR_A_LAYER = 5  # of the limit and the results, with their copies
_COVARIANCE_COPIES = 4


@dataclass(frozen=True)
class Corrections(Displayed):
    """Coefficients of 1/N, for layers 0 … L."""

    mean: Tensor  # [L+1, P, P]
    variance: Tensor  # of each entry, [L+1, P, P]
    covariance: Tensor | None = None  # [L+1, P, P, P, P]
    covariance_error: Tensor | None = None  # its standard error, from the integration

    axes: ClassVar = {
        "mean": KERNELS,
        "variance": KERNELS,
        **dict.fromkeys(("covariance", "covariance_error"), (*KERNELS, "row_2", "column_2")),
    }


@in_any_mode
def corrections(net: Network, x: Inputs, covariance: bool = False) -> Corrections:
    """E K^ℓ ≈ K^ℓ_∞ + mean / N, and Cov K^ℓ ≈ covariance / N, for the layers that `kernels` gives.

    net: a chain of dense layers with Gaussian weights.
    x: the inputs, [P, n₀].
    covariance: whether to find that of every two entries, for up to 32 inputs.
    """
    chain, x = dense_chain(net, x, "corrections", readout=False)
    if flag("covariance", covariance):
        whole_number(
            "x: with covariance=True, the number of inputs", len(x), high=MOST_COVARIANCE_INPUTS
        )
    require_memory_for_corrections(len(x), chain.depth, covariance)
    limit = ChainLimit(chain, x, "corrections")
    terms = of_reported_layers(limit, chain_corrections(limit, covariance))
    reported = {
        name: limit.for_all_inputs(values).to(x.device)
        for name, values in vars(terms).items()
        if values is not None
    }
    return Corrections(**reported)


def of_reported_layers(limit: ChainLimit, terms: Corrections) -> Corrections:
    rows = [
        _of_preactivations(limit, terms, layer)
        if is_before_activation
        else [None if each is None else each[layer] for each in vars(terms).values()]
        for layer, is_before_activation in limit.chain.reported
    ]
    return Corrections(*(None if each[0] is None else torch.stack(each) for each in zip(*rows)))  # type: ignore[arg-type]


def _of_preactivations(limit: ChainLimit, terms: Corrections, layer: int) -> list[Tensor | None]:
    """Given the layer below, h hᵀ is a Wishart matrix. At a fixed width its noise is of order 1."""
    affine, below = limit.chain.affine(layer), limit.kernels[layer - 1]
    gain, sigma = affine.weight_var, affine.covariance(below)

    def with_noise(inherited: Tensor, noise: Tensor) -> Tensor:
        return gain**2 * inherited + (noise / affine.width.ratio).where(noise != 0, 0.0)

    mean = gain * terms.mean[layer - 1] + _drift(affine, below)
    noise = sigma.diagonal().outer(sigma.diagonal()) + sigma.square()
    variance = with_noise(terms.variance[layer - 1], noise)
    if terms.covariance is None or terms.covariance_error is None:
        return [mean, variance, None, None]
    pairs = torch.einsum("ac,bd->abcd", sigma, sigma)
    covariance = with_noise(terms.covariance[layer - 1], pairs + pairs.mT)
    return [mean, variance, covariance, gain**2 * terms.covariance_error[layer - 1]]


def _drift(affine: Affine, below: Tensor) -> Tensor:
    """The 1/N term of Σ that comes from those of the variances, as from PyTorch's default bias."""
    is_small = affine.weight_var or not any(affine.drifts)
    if not is_small or not all(map(math.isfinite, affine.drifts)):
        raise ValueError(
            "net has a variance that vanishes in its weights, or that reaches its limit more slowly "
            "than 1/N, so corrections aren't of that order"
        )
    return affine.drifts[0] * below + affine.drifts[1]


def require_memory_for_corrections(points: int, depth: int, covariance: bool = False) -> None:
    numbers = points**2 * (_KERNELS_FOR_A_MAP + _KERNELS_FOR_A_LAYER * (depth + 1))
    if covariance:
        numbers += points**4 * _COVARIANCE_COPIES * (REPLICATES + depth + 1)
    require_memory(8 * numbers, torch.device("cpu"), "the number of inputs or the depth")


def chain_corrections(limit: ChainLimit, with_covariance: bool = False) -> Corrections:
    """For every layer 0 … M of the chain, over the distinct inputs."""
    zero, points = torch.zeros_like(limit.kernels[0]), limit.kernels.shape[1]
    shifts, variances = [zero], [zero]
    spread = PairCovariances(zero.diagonal(), zero.new_zeros(points * (points - 1) // 2, 3, 3))
    replicates = zero.new_zeros(()).expand(1, points, points, points, points)
    covariances, errors = [replicates[0]], [replicates[0]]
    with exact_arithmetic():
        for (layer, layer_map), below in zip(limit.maps(), limit.kernels):
            derivatives, noise = layer_map.derivatives, layer_map.noise
            jacobian = derivatives.jacobian()
            moved = shifts[-1]
            if any(layer.affine.drifts):
                moved = moved + _drift(layer.affine, below) / layer.weight_var
            shifts.append(jacobian(moved) + _curved(derivatives, spread) / 2)
            spread = _next_spread(derivatives, spread, noise, layer.ratio)
            off_diagonal = spread.triples[:, 1, 1].clamp(min=0)
            variances.append(derivatives.matrix(spread.diagonal, off_diagonal))
            if with_covariance:
                added = full_noise(derivatives, layer_map.kernel, noise) / layer.ratio
                replicates = _passed_on(replicates, jacobian) + added
                covariances.append(replicates.mean(0))
                errors.append(replicates.std(0) / REPLICATES**0.5)
    if not with_covariance:
        return Corrections(torch.stack(shifts), torch.stack(variances))
    return Corrections(*map(torch.stack, (shifts, variances, covariances, errors)))


def _curved(derivatives: Linearisation, spread: PairCovariances) -> Tensor:
    """H : C, [P, P]."""
    return derivatives.matrix(
        derivatives.diagonal_curvature * spread.diagonal,
        (derivatives.pair_curvature * spread.triples).sum((1, 2)),
    )


def _next_spread(
    derivatives: Linearisation, spread: PairCovariances, noise: PairCovariances, ratio: float
) -> PairCovariances:
    """The recursion for C, which closes on the entries of each pair."""
    jacobians = derivatives.triple_jacobians()
    return PairCovariances(
        noise.diagonal / ratio + derivatives.diagonal_slope.square() * spread.diagonal,
        noise.triples / ratio + jacobians @ spread.triples @ jacobians.mT,
    )


def _passed_on(covariances: Tensor, jacobian: Jacobian) -> Tensor:
    """J C Jᵀ, for each C of [replicates, P, P, P, P]."""
    return jacobian(jacobian(covariances).permute(0, 3, 4, 1, 2))


def covariance_replicates(limit: ChainLimit) -> Tensor:
    """Independent estimates [replicates, M+1, P, P, P, P] of N Cov K, over the distinct inputs.

    They are for uses that invert a singular kernel, and so amplify any error in its null directions.
    """
    covariances = [limit.kernels.new_zeros(REPLICATES, *[limit.kernels.shape[1]] * 4)]
    with exact_arithmetic():
        for layer, layer_map in limit.maps():
            noise = full_noise(layer_map.derivatives, layer_map.kernel, None) / layer.ratio
            covariances.append(
                _passed_on(covariances[-1], layer_map.derivatives.jacobian()) + noise
            )
    return torch.stack(covariances, 1)
