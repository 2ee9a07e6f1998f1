"""An MLP's recursion in plain torch, for autograd to differentiate."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...networks.activations import Activation
from ..gaussian.differentiable_moments import mean_square, mean_square_slope, product, slope_product


class Layers(NamedTuple):
    kernels: list[Tensor]  # K⁰ … Kᴸ
    tangent: Tensor  # the readout's NTK, if it was asked for


def _at_zero(bias: Tensor) -> str | None:
    return "bias_var" if bias.requires_grad and bias == 0 else None


def squares(activations: list[Activation], x: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
    """K⁰ … Kᴸ of each input with itself."""
    result = [x.square().mean(1)]
    for phi in activations:
        result.append(mean_square(phi, weight * result[-1] + bias, _at_zero(bias)))
    return result


def tile(
    activations: list[Activation],
    rows: slice,
    columns: slice,
    ntk: bool,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
) -> Layers:
    """Between x[rows] and x[columns], which are the same inputs or have none in common."""
    left, right, at_zero = x[rows], x[columns], _at_zero(bias)
    down = squares(activations, left, weight, bias)
    across = down if rows == columns else squares(activations, right, weight, bias)
    kernels = [left @ right.T / x.shape[1]]
    tangent = c = torch.addcmul(bias, weight, kernels[0])
    for number, phi in enumerate(activations):
        q_u, q_v = weight * down[number] + bias, weight * across[number] + bias
        apart = c.diagonal_scatter(torch.zeros_like(q_u)) if rows == columns else c
        kernel = product(phi, q_u[:, None], q_v[None], apart, at_zero)
        kernels.append(kernel.diagonal_scatter(down[number + 1]) if rows == columns else kernel)
        c = torch.addcmul(bias, weight, kernels[-1])
        if ntk:
            slopes = slope_product(phi, q_u[:, None], q_v[None], apart, at_zero)
            if rows == columns:
                slopes = slopes.diagonal_scatter(mean_square_slope(phi, q_u, at_zero))
            tangent = c + weight * slopes * tangent
    return Layers(kernels, tangent)
