"""The leading finite-width terms of the quantities that `convergence` measures."""

import torch
from torch import Tensor

from ...networks.program.chain import DenseChain
from ...workers import exact_arithmetic
from ..gaussian.expectations import expectations
from .chain_limit import ChainLimit
from .corrections import chain_corrections, require_memory_for_corrections


def leading_terms(chain: DenseChain, x: Tensor, tested: Tensor) -> dict[str, Tensor]:
    """Coefficients [L] of 1/N, or of 1/√N for the error, for the reported layers 1 … L.

    The keys are the quantities' names in the tables. Those of neurons average over the inputs `tested`.
    """
    require_memory_for_corrections(len(x), chain.depth)
    limit = ChainLimit(chain, x, "corrections")
    terms, reported = chain_corrections(limit), list(chain.observed[1:])
    kernels, shift, variance = (
        limit.for_all_inputs(each) for each in (limit.kernels, terms.mean, terms.variance)
    )
    size = kernels[reported].square().sum((1, 2))
    squares, square_noise = (
        each.diagonal(dim1=1, dim2=2)[:, tested.cpu()] for each in (kernels, variance)
    )
    with exact_arithmetic():
        within, between = _dependence(limit.chain, squares, square_noise)
    coefficients = {
        "kernel_rms_error": (variance[reported].sum((1, 2)) / size).sqrt(),
        "kernel_bias": (shift * kernels)[reported].sum((1, 2)) / size,
        "excess_kurtosis": 3 * within.mean(1),
        "neuron_dependence": within.mean(1),
        "layer_dependence": between.mean(1),
    }
    return {name: values.to(x.device) for name, values in coefficients.items()}


def _dependence(chain: DenseChain, squares: Tensor, square_noise: Tensor) -> tuple[Tensor, Tensor]:
    """N Cov(h², h′²) / (Σ Σ′) [L, inputs], from K_μμ and N Var K_μμ [M+1, inputs].

    First for two neurons of a reported layer; then for one of it and one of the reported layer below.
    """
    within, between = [], []
    with_kernel = torch.zeros_like(squares[0])  # N Cov(h² / Σ, K), for the last reported layer's h
    for number, layer in enumerate(chain.layers, start=1):
        variance = chain.covariance(number, squares[number - 1])
        gain = layer.weight_var / variance  # d log Σ / dK
        own, inherited = gain.square() * square_noise[number - 1], gain * with_kernel
        response = squares[number] * expectations(layer.activation, variance.sqrt()).elasticity
        if number in chain.observed:
            within.append(own)
            between.append(inherited)
            # K follows the mean square of h, which has the noise 2/n of a χ² as well as that of Σ.
            with_kernel = response * (2 / layer.ratio + own)
        else:
            with_kernel = response * inherited
    return torch.stack(within), torch.stack(between)
