"""A recurrent network's limit kernel over all pairs of times."""

from typing import Any

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...memory import require_memory
from ...networks.network import prepared
from ...networks.rnn import RNN
from ...torch_settings import in_any_mode
from ...workers import exact_arithmetic
from ..gaussian.expectations import expectations
from .api import kernels
from .diagonal import diagonal_steps, reciprocal
from .error_growth import BUDGET, ROUNDING

_TOLERANCE = 5e-14


@in_any_mode
def time_kernels(net: RNN, x: Any) -> Tensor:
    """K [T, T, P, P], where K[t, s, μ, ν] pairs step t + 1 of input μ with step s + 1 of input ν.

    Shared weights give Σ^(t,s) = σ_w² K^(t-1,s-1) + σ_u² x^t·x^s / n₀ + σ_b². Fresh ones give 0.
    """
    if not isinstance(net, RNN):
        raise ValueError(f"net must be an RNN for time_kernels; got {type(net).__name__}")
    bound, x = prepared(net, x)
    x, (points, steps, dimension) = x.detach(), x.shape
    require_memory(8 * points**2 * steps * (steps + 12), x.device, "the steps or the inputs")
    if len({layer.activation for layer in bound.layers}) > 1:
        raise ValueError("activation must be the same at every step for time_kernels")
    equal_times, result = kernels(bound, x)[1:], x.new_empty(steps, steps, points, points)
    with exact_arithmetic():
        scale = torch.cat([step.moments.scale for step in diagonal_steps(bound, x)])
        moments = expectations(bound.layers[0].activation, scale)
        inverse, norm, steep = reciprocal(scale), moments.square.sqrt(), moments.steepness.sqrt()
        place = torch.arange(steps * points, device=x.device).view(steps, points)
        kernel = error = x.new_zeros(steps, points, points)
        for t in range(steps):  # step t against all later ones
            result[t, t] = equal_times[t]
            rows = place[t, None, :, None]
            columns = place[t + 1 :, None]
            if t + 1 == steps:
                break
            driven = torch.einsum("mi,nsi->smn", x[:, t], x[:, t + 1 :]) / dimension
            unit = inverse[rows] * inverse[columns] * net.tied
            rho = (
                (net.weight_var * kernel[:-1] + net.input_var * driven + net.bias_var) * unit
            ).clamp_(-1, 1)
            kernel = moments.values(rho, rows, columns, _TOLERANCE)
            size = norm[rows] * norm[columns]
            secant = (1 - (kernel * reciprocal(size)).abs() + ROUNDING) / (1 - rho.abs())
            error = torch.minimum(steep[rows] * steep[columns], secant) * (
                net.weight_var * error[:-1] * unit + ROUNDING
            )
            if not (error < BUDGET).all():
                raise AccuracyError(
                    "the recursion amplifies rounding between two nearly equal steps; reduce weight_var"
                )
            error = (error + moments.error(_TOLERANCE)) * size
            result[t, t + 1 :], result[t + 1 :, t] = kernel, kernel.mT
    return result
