"""The limit of a network as whole matrices, without derivatives.

With `split`, a matrix is between x[:split] and x[split:]; without, between x and itself.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ...inputs import distinct_rows
from ...networks.network import Network
from ...networks.wiring import central_site
from ...workers import exact_arithmetic
from .angle_table import AngleTable, worth_a_table
from .pairs import Pairs
from .recursion import Recursion
from .tiling import fill


class LimitValues:
    def __init__(self, net: Network, x: Tensor) -> None:
        self.net, self._x = net, x
        with exact_arithmetic():
            distinct, index = distinct_rows(x)
            self._recursion = Recursion(net, distinct)
        self._index = torch.arange(len(x), device=x.device) if index is None else index

    def _fill(
        self,
        compute: Callable[[Tensor, Pairs], Tensor],
        layers: int,
        rows: Tensor,
        columns: Tensor | None,
    ) -> Tensor:
        def tile(down: Tensor, across: Tensor) -> Tensor:
            pairs = Pairs(down[:, None], across[None, :], self.net.pooled)
            return compute(self._recursion.gram(pairs), pairs)

        return fill(tile, layers, rows, columns, self._recursion.entries_each)

    def _sides(self, split: int | None) -> tuple[Tensor, Tensor | None]:
        return self._index[:split], self._index[split:] if split else None

    def kernels(self, every_layer: bool, split: int | None = None) -> Tensor:
        """K⁰ … Kᴸ, or Kᴸ alone, [layers, rows, columns]."""
        compute: Callable[[Tensor, Pairs], Tensor] = partial(
            self._recursion.kernels, every_layer=every_layer
        )
        count = len(self._x[:split]) * len(self._x[split:])
        with exact_arithmetic():
            if not every_layer and worth_a_table(self._recursion, count):
                compute = AngleTable(self._recursion).kernel
        layers = len(self._recursion.squares) if every_layer else 1
        return self._fill(compute, layers, *self._sides(split))

    def diagonal(self, start: int = 0) -> Tensor:
        """Kᴸ of each input from `start` on with itself."""
        index = self._index[start:]
        if not self.net.pooled:
            return self._recursion.squares[-1].view(len(self._recursion.x), -1).mean(1)[index]
        alone = partial(self._recursion.kernels, every_layer=False)
        return torch.cat([self._fill(alone, 1, each, None).flatten() for each in index.split(1)])

    def neuron_covariances(self, most: int) -> tuple[Tensor, Tensor]:
        """The first `most` inputs that aren't silent, and their Σ¹ … Σᴸ at the central site."""
        steps = self._recursion.steps
        scales = torch.stack(
            [central_site(step.variance, 1, len(step.sites)).sqrt() for step in steps]
        )
        tested = (scales > 0).all(0)[self._index].nonzero()[:most, 0]
        index = self._index[tested]
        pairs, scales = Pairs(index[:, None], index[None]), scales[:, index]
        if not len(tested):
            raise ValueError("data: every input is zero, so there is nothing to measure")
        with exact_arithmetic():
            stages = self._recursion.stages(self._recursion.gram(pairs), pairs)
            rho = torch.stack(
                [central_site(stage.rho, 2, len(stage.step.sites)) for stage in stages]
            )
        return tested, (rho + (pairs.rows == pairs.columns)) * scales[:, None] * scales[..., None]

    def tangent(self, split: int | None = None) -> Tensor:
        """The readout's NTK."""
        for step in self._recursion.steps:
            if step.wiring.tied:
                raise ValueError("net has tied weights, for which the NTK isn't implemented")
            if step.moments.activation.degree == 0:
                raise ValueError(f"activation {step.moments.activation} jumps, so it has no NTK")
        result = self._fill(self._recursion.tangent, 1, *self._sides(split))[0]
        if not math.isfinite(result.sum()):
            raise ValueError("the NTK overflows float64's range; reduce depth or weight_var")
        return result
