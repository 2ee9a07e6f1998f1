"""The recursion for each input alone: its variance at every layer, with an error estimate."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...inputs import LARGEST_KERNEL, SMALLEST_KERNEL, out_of_range
from ...networks.network import Network
from ...networks.wiring import Sites, Wiring
from ..gaussian.adaptive_quadrature import EPS
from ..gaussian.expectations import Expectations, expectations
from .pairs import site_axes


def reciprocal(values: Tensor) -> Tensor:
    """1 / values, and 0 where they are 0: a silent input correlates with nothing."""
    return torch.where(values > 0, 1 / values, 0.0)


def mean_square(a: Tensor) -> Tensor:
    return torch.linalg.vector_norm(a, dim=-1).square() / a.shape[-1]


@dataclass(frozen=True)
class Step:
    """One layer, for each input and site. Arrays are flat, but for those that keep their sites."""

    wiring: Wiring
    moments: Expectations
    below: Tensor  # K_μμ of the layer below, [P, *sites]
    below_error: Tensor  # the relative error of its root
    carried: Tensor | None  # Σ_μμ of the layer below, [P, *sites]
    variance: Tensor  # Σ_μμ, [P, *sites]

    @property
    def sites(self) -> Sites:
        return tuple(self.variance.shape[1:])

    @cached_property
    def inverse(self) -> Tensor:
        return reciprocal(self.moments.scale)

    def inherited(self, of_kernel: Tensor, of_carried: Tensor) -> Tensor:
        """The relative error of Σ from those of the layer below's K and Σ."""
        carried = None if self.carried is None else self.carried * of_carried.view_as(self.carried)
        absolute = self.wiring.linear(
            self.below * of_kernel.view_as(self.below), carried, site_axes(len(self.sites))
        )
        return (absolute * reciprocal(self.variance)).flatten()

    # In an MLP, ρ = gain K gain + bias bias, and signal² + bias² = 1.

    @cached_property
    def gain(self) -> Tensor:
        return self.wiring.weight_var**0.5 * self.inverse

    @cached_property
    def bias(self) -> Tensor:
        return self.wiring.bias_var**0.5 * self.inverse

    @cached_property
    def signal(self) -> Tensor:
        return self.gain * self.below.sqrt()

    @cached_property
    def scale_error(self) -> Tensor:
        return self.inherited(self.below_error, self.below_error).clamp(min=EPS)


def diagonal_steps(net: Network, x: Tensor) -> list[Step]:
    """The steps of layers 1 … L."""
    net.require_limit()
    steps: list[Step] = []
    square, carried = mean_square(net.features(x)).contiguous(), None
    error = scale_error = torch.full_like(square, EPS).flatten()
    for number, (layer, wiring) in enumerate(zip(net.layers, net.wirings), start=1):
        driven = mean_square(net.drive(x, number)) if wiring.drive_var else None
        variance = wiring.covariance(square, carried, driven, site_axes(square.ndim - 1))
        _require_range(variance, variance > 0, number)
        scale = variance.sqrt().flatten()
        last = steps[-1].moments if steps else None
        if last and last.activation is layer.activation and torch.equal(last.scale, scale):
            moments = last  # the variances have reached their fixed point
        else:
            moments = expectations(layer.activation, scale)
        _require_range(moments.square, scale > 0, number)
        steps.append(Step(wiring, moments, square, error, carried, variance))
        scale_error = steps[-1].inherited(error, scale_error).clamp(min=EPS)
        error = torch.hypot(moments.elasticity * scale_error, moments.norm_error)
        square, carried = moments.square.view_as(variance), variance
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
