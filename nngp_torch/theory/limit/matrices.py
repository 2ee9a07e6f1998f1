"""The limit of a network as whole matrices: the values of `LimitValues`, with derivatives.

With `split`, a matrix is between x[:split] and x[split:]; without, between x and itself.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from ...networks.network import Network
from ...networks.wiring import Wiring
from ...transforms import is_transformed
from . import mlp_derivatives
from .limit_values import LimitValues
from .recomputed import Part, with_derivatives
from .tiling import tiles

_LAYERS_AT_FULL_TILE = 8  # autograd keeps several arrays for each layer, so deeper tiles shrink


def as_scalar(value: Any, like: Tensor) -> Tensor:
    return torch.as_tensor(value, dtype=like.dtype, device=like.device).reshape(())


class Limit:
    def __init__(self, net: Network, x: Tensor) -> None:
        self.net, self._x = net, x
        self._activations = [layer.activation.remembering() for layer in net.layers]

    @cached_property
    def values(self) -> LimitValues:
        return LimitValues(self.net, self._x.detach())

    def kernels(self, every_layer: bool, split: int | None = None) -> Tensor:
        """K⁰ … Kᴸ, or Kᴸ alone, [layers, rows, columns]."""

        def tile(rows: slice, columns: slice, *leaves: Tensor) -> Tensor:
            kernels = mlp_derivatives.tile(self._activations, rows, columns, False, *leaves).kernels
            return torch.stack(kernels) if every_layer else kernels[-1][None]

        return self._differentiable(
            lambda values: values.kernels(every_layer, split), partial(self._parts, tile, split)
        )

    def tangent(self, split: int | None = None) -> Tensor:
        """The readout's NTK."""

        def tile(rows: slice, columns: slice, *leaves: Tensor) -> Tensor:
            return mlp_derivatives.tile(self._activations, rows, columns, True, *leaves).tangent

        return self._differentiable(
            lambda values: values.tangent(split), partial(self._parts, tile, split)
        )

    def diagonal(self, start: int = 0) -> Tensor:
        """Kᴸ of each input from `start` on with itself."""

        def whole(x: Tensor, *variances: Tensor) -> Tensor:
            return mlp_derivatives.squares(self._activations, x[start:], *variances)[-1]

        return self._differentiable(
            lambda values: values.diagonal(start), lambda: [Part((...,), whole)]
        )

    def neuron_covariances(self, most: int) -> tuple[Tensor, Tensor]:
        return self.values.neuron_covariances(most)

    def _parts(self, tile: Callable[..., Tensor], split: int | None) -> list[Part]:
        symmetric, first = split is None, split or 0
        shape = split or len(self._x), len(self._x) - first
        weight = self.net.depth / _LAYERS_AT_FULL_TILE
        return [
            Part(
                (..., down, across),
                partial(tile, down, slice(first + across.start, first + across.stop)),
                mirrored=symmetric and down != across,
            )
            for down, across in tiles(*shape, symmetric, self._x.device, weight)
        ]

    def _differentiable(
        self, compute: Callable[[LimitValues], Tensor], parts: Callable[[], list[Part]]
    ) -> Tensor:
        # Inside torch.func, only the tensors that `with_derivatives` hands over can be read.
        is_wrapped = is_transformed()

        def fast(x: Tensor, *variances: Tensor) -> Tensor:
            if is_wrapped:
                return compute(LimitValues(self.net.with_variances(*variances), x))
            return compute(self.values)

        def checked_parts() -> list[Part]:
            _require_mlp(self.net)
            return parts()

        variances = [as_scalar(each, self._x) for each in self.net.variances]
        return with_derivatives(fast, checked_parts, [self._x, *variances])


def _require_mlp(net: Network) -> None:
    if not net.plain or set(net.with_variances(2, 3).wirings) != {Wiring(2, 3)}:
        raise ValueError(f"net must be an MLP for gradients; got {type(net).__name__}")
