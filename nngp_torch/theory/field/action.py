"""The single-site generating function and the action (eqs. 23, 24), with the real tilt λ = −i K̂."""

from typing import Any

import torch
from torch import Tensor

from ...inputs import as_float64, as_inputs, entry_sizes
from ...networks.activations import as_activation
from ...networks.mlp import MLP, require_mlp
from ...torch_settings import in_any_mode
from ...transforms import only_to_order
from .tilted_law import source_factor, tilted_law

MOST_INPUTS = 3
_SECOND_ORDER = "log_single_site and action have derivatives of the first and second order only"


def symmetric(name: str, values: Any, shape: tuple[int, ...]) -> Tensor:
    matrix = as_float64(name, values).cpu()
    if matrix.numel() == 1 == shape[-1] and len(shape) == 2:
        matrix = matrix.reshape(shape)
    if matrix.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}; got {list(matrix.shape)}")
    return (matrix + matrix.mT) / 2


def is_regular(covariance: Tensor) -> bool:
    return bool(torch.linalg.eigvalsh((covariance / entry_sizes(covariance)).detach())[0] > 1e-9)


def first_kernel(net: MLP, x: Any, feature: str) -> Tensor:
    """K⁰, after checking that the field theory applies."""
    require_mlp(net, feature).require_gaussian(feature)
    net.require_limit()
    x = as_inputs("x", x).cpu()
    if len(x) > MOST_INPUTS:
        raise ValueError(
            f"x has {len(x)} inputs, but {feature} is computed for at most {MOST_INPUTS}"
        )
    kernel = x @ x.T / x.shape[1]
    if not is_regular(net.weight_var * kernel + net.bias_var):
        raise ValueError(f"x has a singular Gram matrix, and {feature} needs an invertible one")
    return kernel


@in_any_mode
def log_single_site(activation: Any, covariance: Any, tilt: Any, source: Any = None) -> Tensor:
    """log E exp(½ φᵀλφ + i b·h) for h ~ N(0, covariance): eq. 24. Complex if there is a source.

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


def as_source(source: Any, points: int) -> Tensor:
    source = as_float64("source", source).cpu().flatten()
    if len(source) != points:
        raise ValueError(
            f"source must have one entry for each of the {points} inputs; got {len(source)}"
        )
    return source


@in_any_mode
def action(net: MLP, x: Any, kernels: Any, tilts: Any, source: Any = None) -> Tensor:
    """S = Σ α_ℓ (log z_ℓ − ½ tr λ^ℓ K^ℓ), for kernels and tilts [L, P, P] of layers 1 … L.

    `source` [P] acts on every neuron of the last layer, and makes the result complex.
    """
    first = first_kernel(net, x, "the action")
    shape = (net.depth, *first.shape)
    kernels, tilts = symmetric("kernels", kernels, shape), symmetric("tilts", tilts, shape)
    weight, bias = (as_float64("variances", each).cpu().reshape(()) for each in net.variances)
    total = first.new_zeros(())
    for number, (layer, below, kernel, tilt) in enumerate(
        zip(net.layers, [first, *kernels], kernels, tilts), start=1
    ):
        try:
            log_z = log_single_site(
                layer.activation,
                weight * below + bias,
                tilt,
                source if number == net.depth else None,
            )
        except ValueError as error:
            raise type(error)(f"{error} (layer {number})") from error
        total = total + layer.ratio * (log_z - (tilt * kernel).sum() / 2)
    return total
