"""What rounding does to a network's kernels, as conditioning needs to know it."""

import math

import numpy as np
import torch
from torch import Tensor

from ...inputs import distinct_rows
from ...networks.network import Network
from ..gaussian.expectations import jumps
from ..limit.api import kernel, limit_of, ntk, to_readout
from ..limit.diagonal import reciprocal
from .conditioning import Spectrum

_UNSEEN = 100  # within this many times the least resolved eigenvalue, a component is rounding
_COLLAPSED = 1e-6  # a kernel that varies by a smaller share hardly tells inputs apart


def kernel_rounding(net: Network) -> float:
    """The typical relative error of a kernel entry, which is far below its bound."""
    return 1e-15 if all(layer.activation.closed_form for layer in net.layers) else 1e-13


def _has_kinks(net: Network) -> bool:
    return any(jumps(each.derivative) for each in {layer.activation for layer in net.layers})


def _sines(covariances: Tensor, variances: Tensor) -> Tensor:
    """√(1 − ρ²) from covariances [P, P + T] and variances [P + T]."""
    inverse = reciprocal(variances.sqrt())
    rho = covariances * inverse[: len(covariances), None] * inverse
    return (1 - rho.square()).clamp(min=0).sqrt()


@torch.no_grad()
def tangent_rounding(net: Network, x: Tensor, test: Tensor) -> Tensor:
    """The typical relative errors [P, P + T] of the NTK between x and both x and `test`."""
    both = torch.cat([x, test]).detach()
    rounding = x.new_full((len(x), len(both)), kernel_rounding(net))
    if not _has_kinks(net):
        return rounding
    # At a kink E[φ′φ′] follows the angle arccos ρ, which loses up to half the digits near ρ = ±1.
    # Inputs come closest to opposite at the first layer, and to parallel there or at the last.
    flat, (limit, split) = both.flatten(1), limit_of(net, both[: len(x)], both)
    gain = net.weight_var / flat.shape[1]
    first = _sines(
        gain * flat[: len(x)] @ flat.T + net.bias_var, gain * flat.square().sum(1) + net.bias_var
    )
    last = _sines(
        to_readout(net, limit.kernels(False, split)[0]), to_readout(net, limit.diagonal(len(x)))
    )
    sines = torch.minimum(first, last).clamp(min=math.sqrt(kernel_rounding(net)))
    # An input's entry with itself or with a repeat needs no angle.
    index = distinct_rows(both)[1]
    index = torch.arange(len(both), device=x.device) if index is None else index
    return torch.where(index[: len(x), None] == index, rounding, rounding / sines)


@torch.no_grad()
def exact_nullity(net: Network, x: Tensor, tangent: bool) -> int:
    """How many eigenvalues of the readout's covariance, or of the NTK, are exactly zero; 0 if in doubt.

    They come from inputs with dependent features: repeats, or more than a linear network has
    dimensions. An eigenvalue λ that is merely tiny still shows, at about √λ, in the kernel with
    unrelated inputs, unless the network gives all inputs nearly the same features.
    """
    x = x.detach()
    normals = np.random.default_rng(0).standard_normal((3, 8, *x.shape[1:]))
    sizes = (float(x.square().mean().sqrt()), 1.0, 3.0)  # of x, and where activations bend
    unrelated = x.new_tensor(np.concatenate([size * each for size, each in zip(sizes, normals)]))
    # With kinks the NTK is too rough for this. Its null directions are among the covariance's.
    if tangent and not _has_kinks(net):
        train, columns = ntk(net, x), ntk(net, x, unrelated)
    else:
        train, columns = kernel(net, x, readout=True), kernel(net, x, unrelated, readout=True)
    spectrum = Spectrum(train, kernel_rounding(net))
    if not train.any():
        return len(x)
    scale = (columns.norm(dim=0) / train.max()).clamp(min=1)
    seen = (spectrum.null_lengths(columns) > _UNSEEN * spectrum.floor * scale).any()
    collapsed = columns.std(1).max() < _COLLAPSED * columns.abs().max()
    # A spectrum that falls smoothly through the floor goes on falling below it.
    no_gap = (~spectrum.null & (spectrum.values < _UNSEEN * spectrum.floor)).any()
    return 0 if seen or collapsed or no_gap else int(spectrum.null.sum())
