"""Sampled kernels as they are drawn: the lower triangles of unscaled Gram matrices."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..primitives import triangles
from ..primitives.arrays import empty_result
from .accumulators import Moments


class Parts(NamedTuple):
    kernels: Tensor  # [..., L+1, P, P]
    backward_kernels: Tensor  # [..., L, P, P]
    ntk: Tensor  # [..., P, P]

    @classmethod
    def of(cls, stacked: Tensor) -> Self:
        """From all the matrices [..., 2 L + 2, P, P] of a forward and a backward pass."""
        forward = stacked.shape[-3] // 2
        return cls(
            stacked[..., :forward, :, :], stacked[..., forward:-1, :, :], stacked[..., -1, :, :]
        )

    @staticmethod
    def reported(layers: list[int] | slice, depth: int) -> list[int] | slice:
        """The places of the chosen layers' kernels, and of all that the backward pass gives."""
        return [*layers, *range(depth + 1, 2 * depth + 2)] if isinstance(layers, list) else layers


@dataclass(frozen=True)
class Packing:
    """How an array [draws, L, P (P + 1) / 2] holds the kernels of layers 1 … L.

    After a backward pass, G¹ … Gᴸ and the NTK follow them, as if they were more layers.
    """

    first: Tensor  # K⁰ of the distinct inputs
    multipliers: Tensor  # [L], from Gram matrices to kernels
    index: Tensor | None  # restores repeated inputs

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.multipliers), triangles.entries_of(len(self.first))

    def squares(self, packed: Tensor) -> Tensor:
        """The diagonals [L+1, P, draws] of the distinct inputs' K⁰ … Kᴸ."""
        result = self.first.new_empty(len(self.multipliers) + 1, len(self.first), len(packed))
        result[0] = self.first.diagonal()[:, None]
        result[1:].copy_(triangles.diagonal(packed).permute(1, 2, 0))
        result[1:].mul_(self.multipliers[:, None, None])
        return result

    def with_repeats(self, packed: Tensor) -> Tensor:
        """The triangles of all the inputs, from those of the distinct ones."""
        return packed if self.index is None else packed.index_select(-1, self._places_with_repeats)

    @cached_property
    def _places_with_repeats(self) -> Tensor:
        assert self.index is not None
        points = len(self.index)
        down, across = self.index[torch.tril_indices(points, points, device=self.index.device)]
        return triangles.places_of(torch.maximum(down, across), torch.minimum(down, across))

    def kernels(self, packed: Tensor) -> Tensor:
        """K⁰ … Kᴸ [draws, L+1, P, P] in float64."""
        result = empty_result((len(packed), self.shape[0] + 1, *self.first.shape), packed.device)
        result[:, 0] = self.first
        result[:, 1:] = triangles.whole(packed)
        result[:, 1:].mul_(self.multipliers[:, None, None])
        return result if self.index is None else result[:, :, self.index[:, None], self.index]

    def moments(self, of_packed: Moments) -> Moments:
        """Those of the kernels."""
        mean, spread = (self.kernels(each[None])[0] for each in (of_packed.mean, of_packed.spread))
        spread[0] = 0
        return Moments(of_packed.count, mean, spread)
