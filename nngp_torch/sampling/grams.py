"""Sampled kernels as they are drawn: unscaled Gram matrices, without most of the upper triangle.

A matrix is a list of strips [draws, rows, columns], each of which ends on the diagonal.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..inputs import mirrored
from ..primitives import empty_result, matmul_transposed
from .accumulators import Moments

Strips = list[Tensor]

_STRIP = 256  # rows
_TERMS = 2**13  # longer float32 sums drop their small terms, which biases a kernel


def _products(a: Tensor, b: Tensor) -> Tensor:
    if a.shape[-1] <= _TERMS:
        return matmul_transposed(a, b)
    parts = map(matmul_transposed, a.split(_TERMS, -1), b.split(_TERMS, -1))
    total = next(parts).double()
    for part in parts:
        total += part
    return total.to(a.dtype)


def _spans(size: int) -> list[tuple[int, int]]:
    return [(start, min(start + _STRIP, size)) for start in range(0, size, _STRIP)]


def gram_strips(a: Tensor) -> Strips:
    """a aᵀ, for a [draws, rows, n]."""
    if a.shape[1] <= _STRIP:
        return [_products(a, a)]
    return [_products(a[:, start:stop], a[:, :stop]) for start, stop in _spans(a.shape[1])]


def _write(strips: Strips, target: Tensor) -> Tensor:
    for strip, (start, stop) in zip(strips, _spans(target.shape[-1])):
        target[..., start:stop, start:stop] = mirrored(strip[..., start:])
        if start:
            target[..., start:stop, :start] = strip[..., :start]
            target[..., :start, start:stop] = strip[..., :start].mT
    return target


def whole(strips: Strips) -> Tensor:
    if len(strips) == 1:
        return strips[0]
    size = strips[-1].shape[-1]
    return _write(strips, strips[0].new_empty(len(strips[0]), size, size))


def gram(a: Tensor) -> Tensor:
    return whole(gram_strips(a))


def diagonal(strips: Strips) -> Tensor:
    return torch.cat(
        [each.diagonal(each.shape[-1] - each.shape[-2], -2, -1) for each in strips], -1
    )


def least_gap(strips: Strips) -> Tensor:
    """Each draw's least 1 − |ρ| between two rows."""
    inverse, largest = diagonal(strips).rsqrt().nan_to_num_(posinf=0.0), []
    for strip, (start, stop) in zip(strips, _spans(inverse.shape[-1])):
        scaled = (strip * inverse[:, None, :stop]).abs_()
        scaled.diagonal(start, -2, -1).zero_()
        largest.append(scaled.amax(2))
    return 1 - (torch.cat(largest, 1) * inverse).amax(1)


@dataclass(frozen=True)
class Packing:
    """How one row of numbers, the strips of layers 1 … L end to end, holds a network's kernels."""

    first: Tensor  # K⁰ of the distinct inputs
    multipliers: Tensor  # [L], from Gram matrices to kernels
    index: Tensor | None  # restores repeated inputs

    @property
    def length(self) -> int:
        return len(self.multipliers) * sum((b - a) * b for a, b in _spans(len(self.first)))

    def _strips(self, packed: Tensor) -> Strips:
        shapes = [(stop - start, stop) for start, stop in _spans(len(self.first))]
        flat = packed.unflatten(-1, (len(self.multipliers), -1)).split(
            [a * b for a, b in shapes], -1
        )
        return [each.unflatten(-1, shape) for each, shape in zip(flat, shapes)]

    def squares(self, packed: Tensor) -> Tensor:
        """The diagonals [L+1, P, draws] of the distinct inputs' K⁰ … Kᴸ."""
        result = self.first.new_empty(len(self.multipliers) + 1, len(self.first), len(packed))
        result[0] = self.first.diagonal()[:, None]
        result[1:].copy_(diagonal(self._strips(packed)).permute(1, 2, 0))
        result[1:].mul_(self.multipliers[:, None, None])
        return result

    def kernels(self, packed: Tensor) -> Tensor:
        """K⁰ … Kᴸ [draws, L+1, P, P] in float64."""
        shape = (len(packed), len(self.multipliers) + 1, *self.first.shape)
        result = empty_result(shape, packed.device)
        result[:, 0] = self.first
        _write(self._strips(packed), result[:, 1:]).mul_(self.multipliers[:, None, None])
        return result if self.index is None else result[:, :, self.index[:, None], self.index]

    def moments(self, of_packed: Moments) -> Moments:
        """Those of the kernels."""
        mean, spread = (self.kernels(each[None])[0] for each in (of_packed.mean, of_packed.spread))
        spread[0] = 0
        return Moments(of_packed.count, mean, spread)
