"""The 1/N terms of the kernel's mean and covariance, for Gaussian weights.

C^ℓ = Cov(φφᵀ) / α_ℓ + J C^(ℓ-1) Jᵀ and D^ℓ = J D^(ℓ-1) + ½ H : C^(ℓ-1).
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...arguments import flag, whole_number
from ...memory import require_memory
from ...networks.network import Inputs, Network, dense_chain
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
class Corrections:
    """Coefficients of 1/N, for layers 0 … L."""

    mean: Tensor  # [L+1, P, P]
    variance: Tensor  # of each entry, [L+1, P, P]
    covariance: Tensor | None = None  # [L+1, P, P, P, P]
    covariance_error: Tensor | None = None  # its standard error, from the integration


@in_any_mode
def corrections(net: Network, x: Inputs, covariance: bool = False) -> Corrections:
    """E K^ℓ ≈ K^ℓ_∞ + mean / N, and Cov K^ℓ ≈ covariance / N, for the layers that `kernels` gives.

    net: a chain of dense layers with Gaussian weights.
    x: the inputs, [P, n₀].
    covariance: whether to find that of every two entries, for up to 32 inputs.
    """
    chain, x = dense_chain(net, x, "corrections")
    if flag("covariance", covariance):
        whole_number(
            "x: with covariance=True, the number of inputs", len(x), high=MOST_COVARIANCE_INPUTS
        )
    require_memory_for_corrections(len(x), chain.depth, covariance)
    limit = ChainLimit(chain, x, "corrections")
    terms = chain_corrections(limit, covariance)
    reported = {
        name: limit.for_all_inputs(values[list(chain.observed)]).to(x.device)
        for name, values in vars(terms).items()
        if values is not None
    }
    return Corrections(**reported)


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
        for layer, layer_map in limit.maps():
            derivatives, noise = layer_map.derivatives, layer_map.noise
            jacobian = derivatives.jacobian()
            shifts.append(jacobian(shifts[-1]) + _curved(derivatives, spread) / 2)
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
