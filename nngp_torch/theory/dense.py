"""The limit of a fully connected network as whole, differentiable matrices.

With `split`, a matrix is between x[:split] and x[split:]; without, between x and itself.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..inputs import distinct_rows
from ..networks.mlp import MLP
from ..workers import exact_arithmetic
from .angle_table import AngleTable, worth_a_table
from .gradients import Gradients
from .recursion import Recursion
from .tiling import fill


class DenseLimit:
    def __init__(self, net: MLP, x: Tensor) -> None:
        self._net, self._x = net, x
        with exact_arithmetic():
            distinct, index = distinct_rows(x.detach())
            self._recursion = Recursion(net, distinct)
        self._index = torch.arange(len(x), device=x.device) if index is None else index

    def _fill(self, pairs: Callable[..., Tensor], layers: int, split: int | None) -> Tensor:
        def tile(rows: Tensor, columns: Tensor) -> Tensor:
            rows, columns = rows[:, None], columns[None, :]
            return pairs(self._recursion.gram(rows, columns), rows, columns)

        return fill(tile, layers, self._index[:split], self._index[split:] if split else None)

    def kernels(self, every_layer: bool, split: int | None = None) -> Tensor:
        """K⁰ … Kᴸ, or Kᴸ alone, [layers, rows, columns]."""
        pairs: Callable[..., Tensor] = partial(self._recursion.kernels, every_layer=every_layer)
        count = len(self._x[:split]) * len(self._x[split:])
        with exact_arithmetic():
            if not every_layer and worth_a_table(self._recursion, count):
                pairs = AngleTable(self._recursion).kernel
        layers = len(self._recursion.squares) if every_layer else 1
        return self._differentiable(
            lambda: self._fill(pairs, layers, split),
            lambda gradients, outer: gradients.add_matrix(outer, split or 0),
        )

    def diagonal(self) -> Tensor:
        """Kᴸ of each input with itself."""
        return self._differentiable(
            lambda: self._recursion.squares[-1][self._index],
            lambda gradients, outer: gradients.by_square[-1].add_(outer),
        )

    def tangent(self, split: int | None = None) -> Tensor:
        """The readout's NTK."""
        for step in self._recursion.steps:
            moments = step.moments
            if moments.activation.degree == 0:
                raise ValueError(f"activation {moments.activation} jumps, so it has no NTK")
            first = self._index[:1]
            with exact_arithmetic():  # refuses now if autograd doesn't know the derivative
                moments.slopes(moments.scale.new_zeros(1), first, first, self._recursion.tolerance)
        pairs = partial(self._recursion.tangent, diagonal=self._recursion.tangent_diagonal())
        return self._fill(lambda *tile: pairs(*tile)[None], 1, split)[0]

    def _differentiable(
        self, compute: Callable[[], Tensor], gather: Callable[[Gradients, Tensor], object]
    ) -> Tensor:
        def pull_back(outer: Tensor) -> tuple[Tensor, Tensor]:
            gradients = Gradients(self._recursion, self._index)
            gather(gradients, outer)
            with exact_arithmetic():
                return gradients.total()

        variances = torch.stack([as_scalar(each, self._x) for each in self._net.variances])
        return _WithGradient.apply(compute, pull_back, self._x, variances)


def as_scalar(value: Any, like: Tensor) -> Tensor:
    return torch.as_tensor(value, dtype=like.dtype, device=like.device).reshape(())


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, compute: Any, pull_back: Any, *_: Tensor) -> Tensor:
        context.pull_back = pull_back
        return compute()

    @staticmethod
    @once_differentiable
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *context.pull_back(outer)
