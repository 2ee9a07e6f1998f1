"""The leading finite-width terms of the quantities that `convergence` measures."""

import torch
from torch import Tensor

from ...networks.program.chain import DenseChain
from ...workers import exact_arithmetic
from ..gaussian.expectations import expectations
from .chain_limit import ChainLimit
from .corrections import chain_corrections, of_reported_layers, require_memory_for_corrections


def leading_terms(chain: DenseChain, x: Tensor, tested: Tensor) -> dict[str, Tensor]:
    """Coefficients [L] of 1/N, or of 1/√N for the error, for the reported layers 1 … L.

    The keys are the quantities' names in the tables. Those of neurons average over the inputs `tested`.
    A module's layer has NaN for a quantity that doesn't fall at that rate.
    """
    require_memory_for_corrections(len(x), chain.depth)
    limit = ChainLimit(chain, x, "corrections")
    terms = chain_corrections(limit)
    reported = of_reported_layers(limit, terms)
    kernels, shift, variance = (
        limit.for_all_inputs(each)[1:]
        for each in (limit.chain.reported_means(limit.kernels), reported.mean, reported.variance)
    )
    size = kernels.square().sum((1, 2))
    error = (variance.sum((1, 2)) / size).sqrt()
    squares, square_noise = (
        limit.for_all_inputs(each).diagonal(dim1=1, dim2=2)[:, tested.cpu()]
        for each in (limit.kernels, terms.variance)
    )
    with exact_arithmetic():
        within, between = _dependence(limit.chain, squares, square_noise)
    coefficients = {
        "kernel_rms_error": error.where(error.isfinite(), torch.nan),
        "kernel_bias": (shift * kernels).sum((1, 2)) / size,
        "excess_kurtosis": 3 * within.mean(1),
        "neuron_dependence": within.mean(1),
        "layer_dependence": between.mean(1),
    }
    return {name: values.to(x.device) for name, values in coefficients.items()}


def _dependence(chain: DenseChain, squares: Tensor, square_noise: Tensor) -> tuple[Tensor, Tensor]:
    """N Cov(h², h′²) / (Σ Σ′) [L, inputs], from K_μμ and N Var K_μμ [M+1, inputs].

    First for two neurons of a reported layer; then for one of it and one of the reported layer below.
    """
    gains, own, responses = {}, {}, {}
    for number in range(1, chain.depth + 2):
        variance = chain.covariance(number, squares[number - 1])
        gains[number] = chain.affine(number).weight_var / variance  # d log Σ / dK
        own[number] = gains[number].square() * square_noise[number - 1]
        if number <= chain.depth:
            moments = expectations(chain.layers[number - 1].activation, variance.sqrt())
            responses[number] = squares[number] * moments.elasticity
    unknown = torch.full_like(squares[0], torch.nan)

    def inherited(lower: int | None, upper: int | None) -> Tensor:
        if lower is None or upper is None or lower >= upper:
            return unknown
        if lower == 0:
            return torch.zeros_like(unknown)
        # K follows the mean square of h, which has the noise 2/n of a χ² as well as that of Σ.
        covariance = 2 / chain.layers[lower - 1].ratio + own[lower]
        for number in range(lower, upper):
            covariance = gains[number + 1] * responses[number] * covariance
        return covariance

    # The neurons of a module's block may be those after its activation, which are not Gaussian.
    layers = [
        reported.layer if chain.source.nodes[observation.neurons].gaussian else None
        for reported, observation in zip(chain.reported[1:], chain.source.observations[1:])
    ]
    within = [unknown if layer is None else own[layer] for layer in layers]
    return torch.stack(within), torch.stack(list(map(inherited, [0, *layers], layers)))
