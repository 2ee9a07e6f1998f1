"""The single-site generating function and the action (eqs. 23, 24), with the real tilt λ = −i K̂."""

from dataclasses import replace

import torch
from torch import Tensor

from ...inputs import Values, as_float64, correlations
from ...networks.activations import ActivationLike, as_activation
from ...networks.network import Inputs, Network, dense_chain
from ...networks.program.chain import DenseChain
from ...networks.program.operations import Affine
from ...torch_settings import in_any_mode
from ...transforms import only_to_order
from .tilted_law import source_factor, tilted_law

MOST_INPUTS = 3
_SECOND_ORDER = "log_single_site and action have derivatives of the first and second order only"


def symmetric(name: str, values: Values, shape: tuple[int, ...]) -> Tensor:
    """The symmetric part, on the CPU. A number will do for a matrix of one entry."""
    matrix = as_float64(name, values).cpu()
    if matrix.numel() == 1 and shape == (1, 1):
        matrix = matrix.reshape(shape)
    if matrix.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}; got {list(matrix.shape)}")
    return (matrix + matrix.mT) / 2


def is_regular(covariance: Tensor) -> bool:
    return bool(torch.linalg.eigvalsh(correlations(covariance).detach())[0] > 1e-9)


def field_chain(net: Network, x: Inputs, feature: str) -> tuple[DenseChain, Tensor]:
    """The chain and its inputs, on the CPU, after checking that the field theory applies."""
    chain, x = dense_chain(net, x, feature)
    chain.require_gaussian(feature)
    chain.source.require_limit()
    if len(x) > MOST_INPUTS:
        raise ValueError(
            f"x has {len(x)} inputs, but {feature} is computed for at most {MOST_INPUTS}"
        )
    chain, x = chain.with_affines(_on_cpu), x.cpu()
    if not is_regular(chain.covariance(1, _first_kernel(chain, x))):
        raise ValueError(f"x has a singular Gram matrix, and {feature} needs an invertible one")
    return chain, x


def _on_cpu(affine: Affine) -> Affine:
    weight_var, bias_var = (
        as_float64("variances", each).cpu() if isinstance(each, Tensor) else each
        for each in (affine.weight_var, affine.bias_var)
    )
    return replace(affine, weight_var=weight_var, bias_var=bias_var)


def _first_kernel(chain: DenseChain, x: Tensor) -> Tensor:
    features = chain.features(x)
    return features @ features.T / features.shape[1]


@in_any_mode
def log_single_site(
    activation: ActivationLike, covariance: Values, tilt: Values, source: Values | None = None
) -> Tensor:
    """log E exp(½ φᵀλφ + i b·h) for h ~ N(0, Σ): eq. 24.

    covariance, tilt: Σ and λ, [P, P] for up to three inputs.
    source: b, [P]. It makes the result complex.

    Its first and second derivatives by autograd are exact; a third raises.
    """
    phi = as_activation(activation)
    points = len(torch.atleast_1d(as_float64("covariance", covariance)))
    if points > MOST_INPUTS:
        raise ValueError(
            f"covariance is for {points} inputs, but z is computed for at most {MOST_INPUTS}"
        )
    covariance = symmetric("covariance", covariance, (points, points))
    tilt = symmetric("tilt", tilt, (points, points))
    if not is_regular(covariance):
        raise ValueError("covariance must be positive definite")
    with torch.no_grad():
        law = tilted_law(phi, covariance.detach(), tilt.detach())
    # z is an exponential family's normaliser, so its Taylor terms are the moments of the law.
    natural = torch.stack([tilt, -torch.linalg.inv(covariance)]).flatten()
    log_determinant = torch.logdet(covariance)
    change = natural - natural.detach()
    result = law.log_z + change @ (law.mean.flatten() + law.covariance @ change / 2)
    result = result - (log_determinant - log_determinant.detach()) / 2
    result = result + only_to_order(2, _SECOND_ORDER, natural)
    if source is None:
        return result
    source = as_source(source, points)
    if not tilt.any() and not tilt.requires_grad:
        return result - source @ covariance @ source / 2 + 0j
    return result + source_factor(phi, covariance, tilt, source).log()


def as_source(source: Values, points: int) -> Tensor:
    source = as_float64("source", source).cpu().flatten()
    if len(source) != points:
        raise ValueError(
            f"source must have one entry for each of the {points} inputs; got {len(source)}"
        )
    return source


@in_any_mode
def action(
    net: Network, x: Inputs, kernels: Values, tilts: Values, source: Values | None = None
) -> Tensor:
    """S = Σ α_ℓ (log z_ℓ − ½ tr λ^ℓ K^ℓ).

    net: a chain of dense layers with Gaussian weights.
    x: up to three inputs, [P, n₀].
    kernels, tilts: [M, P, P], for every hidden dense layer 1 … M, also one that no activation follows.
    source: [P]. It acts on every neuron of the last layer, and makes the result complex.
    """
    chain, x = field_chain(net, x, "the action")
    first = _first_kernel(chain, x)
    shape = (chain.depth, *first.shape)
    kernels, tilts = symmetric("kernels", kernels, shape), symmetric("tilts", tilts, shape)
    total = first.new_zeros(())
    for number, (layer, below, kernel, tilt) in enumerate(
        zip(chain.layers, [first, *kernels], kernels, tilts), start=1
    ):
        covariance = chain.covariance(number, below)
        own_source = source if number == chain.depth else None
        try:
            log_z = log_single_site(layer.activation, covariance, tilt, own_source)
        except ValueError as error:
            raise type(error)(f"{error} (layer {number})") from error
        total = total + layer.ratio * (log_z - (tilt * kernel).sum() / 2)
    return total
