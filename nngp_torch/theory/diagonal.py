"""The recursion for each input alone: its variance at every layer, with an error estimate."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..arguments import AccuracyError
from ..inputs import LARGEST_KERNEL, SMALLEST_KERNEL, out_of_range
from ..networks.mlp import MLP
from .expectations import Expectations, expectations
from .panels import EPS


def reciprocal(values: Tensor) -> Tensor:
    """1 / values, and 0 where they are 0: a silent input correlates with nothing."""
    return torch.where(values > 0, 1 / values, 0.0)


@dataclass(frozen=True)
class Step:
    """One layer, for each input. Pre-activations correlate as ρ = gain K gain + bias bias."""

    moments: Expectations
    gain: Tensor  # σ_w / s
    bias: Tensor  # σ_b / s
    signal: Tensor  # σ_w √K_μμ / s of the layer below, so that signal² + bias² = 1
    scale_error: Tensor  # relative error of the norm of the layer below


def diagonal_steps(net: MLP, square: Tensor) -> list[Step]:
    """The steps of layers 1 … L, from the diagonal of K⁰."""
    net.require_limit()
    steps: list[Step] = []
    error = torch.full_like(square, EPS)
    for number, layer in enumerate(net.layers, start=1):
        variance = net.weight_var * square + net.bias_var
        _require_range(variance, square > 0, number)
        scale = variance.sqrt()
        last = steps[-1].moments if steps else None
        if last and last.activation is layer.activation and torch.equal(last.scale, scale):
            moments = last  # the variances have reached their fixed point
        else:
            moments = expectations(layer.activation, scale)
        _require_range(moments.square, scale > 0, number)
        gain = net.weight_var**0.5 * reciprocal(scale)
        signal = gain * square.sqrt()
        steps.append(Step(moments, gain, net.bias_var**0.5 * reciprocal(scale), signal, error))
        inherited = moments.elasticity * (error * signal.square()).clamp(min=EPS)
        square, error = moments.square, torch.hypot(inherited, moments.norm_error)
        if not (error < 1e-10).all():
            raise AccuracyError(
                f"the recursion for the variance amplifies rounding beyond 1e-9 by layer {number}; "
                "reduce depth, or move weight_var away from this unstable point"
            )
    return steps


def _require_range(square: Tensor, nonzero: Tensor, layer: int) -> None:
    too_large = not (square < LARGEST_KERNEL).all()
    if too_large or ((square < SMALLEST_KERNEL) & nonzero).any():
        raise out_of_range(layer, too_large)
