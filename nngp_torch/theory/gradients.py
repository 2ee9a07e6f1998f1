"""The recursion in reverse, tile by tile, so that gradients need no more memory than values.

With c the covariance of (u, v) and q the variance of u, Price's theorem and Stein's lemma give
∂E[φφ]/∂c = E[φ′φ′] and ∂E[φφ]/∂q = (E[u φ′(u) φ(v)] − c E[φ′φ′]) / 2q. Both are finite at ρ = 1,
where autograd through an arccosine gives NaN.
"""

import torch
from torch import Tensor

from ..workers import run_in_order
from .diagonal import reciprocal
from .pairs import Pairs
from .recursion import Recursion
from .tiling import Tile, tiles


class Gradients:
    """Sums over tiles. Rows are positions in the caller's inputs, which `index` maps to distinct ones."""

    def __init__(self, recursion: Recursion, index: Tensor) -> None:
        self._recursion, self._index = recursion, index
        depth, x = len(recursion.steps), recursion.x
        self._x = x.new_zeros(len(index), x.shape[1])
        self._variances = x.new_zeros(2)
        self._by_scale = x.new_zeros(depth, len(index))  # with respect to Σ^ℓ_μμ, through the pairs
        self.by_square = x.new_zeros(depth + 1, len(index))  # with respect to K^ℓ_μμ, directly

    def add_matrix(self, outer: Tensor, first_column: int) -> None:
        """`outer` [layers, rows, columns] is the gradient of the last layers' kernels.

        Columns are the positions from `first_column` on, which is 0 for a symmetric kernel.
        """
        symmetric, device = first_column == 0, outer.device

        def work(tile: Tile) -> tuple[slice, slice, tuple[Tensor, ...]]:
            down, across = tile
            part = outer[:, down, across]
            part = (
                part + outer[:, across, down].mT if symmetric and down != across else part.clone()
            )
            across = slice(across.start + first_column, across.stop + first_column)
            return (
                down,
                across,
                self._tile(part, self._index[down, None], self._index[None, across]),
            )

        def receive(result: tuple[slice, slice, tuple[Tensor, ...]]) -> None:
            down, across, (variances, *sides) = result
            self._variances += variances
            for places, (x, by_scale, by_square) in ((down, sides[:3]), (across, sides[3:])):
                self._x[places] += x
                self._by_scale[:, places] += by_scale
                self.by_square[-len(by_square) :, places] += by_square

        weight = len(self._recursion.steps) / 64
        run_in_order(
            work, tiles(outer.shape[1], outer.shape[2], symmetric, device, weight), receive, device
        )

    def _tile(self, outer: Tensor, rows: Tensor, columns: Tensor) -> tuple[Tensor, ...]:
        recursion, tolerance = self._recursion, self._recursion.tolerance
        on_diagonal = outer * (rows == columns) / 2
        outer, pairs = outer * (rows != columns), Pairs(rows, columns)
        gram = recursion.gram(pairs)
        stages = list(recursion.stages(gram, pairs))
        incoming, variances = list(outer), outer.new_zeros(2)
        gradient, by_row, by_column = incoming.pop(), list[Tensor](), list[Tensor]()
        for stage, below in zip(stages[::-1], [gram, *(s.kernel for s in stages[:-1])][::-1]):
            moments, rho = stage.step.moments, stage.rho
            # sign's kernel has a cusp at parallel inputs, where 0 is a subgradient.
            by_covariance = gradient * moments.slopes(rho, rows, columns, tolerance).nan_to_num(
                posinf=0.0
            )
            shared = by_covariance * (recursion.weight_var * below + recursion.bias_var)
            half_inverse = reciprocal(moments.scale.square()) / 2
            for sums, axis, u, v in ((by_row, 1, rows, columns), (by_column, 0, columns, rows)):
                stretched = gradient * moments.stretched(rho, u, v, tolerance)
                sums.append((stretched - shared).sum(axis) * half_inverse[u.flatten()])
            variances += torch.stack([(by_covariance * below).sum(), by_covariance.sum()])
            gradient = by_covariance * recursion.weight_var + (incoming.pop() if incoming else 0)
        gradient /= recursion.x.shape[1]
        return (
            variances,
            *(gradient @ recursion.x[columns[0]], torch.stack(by_row[::-1]), on_diagonal.sum(2)),
            *(
                gradient.T @ recursion.x[rows[:, 0]],
                torch.stack(by_column[::-1]),
                on_diagonal.sum(1),
            ),
        )

    def total(self) -> tuple[Tensor, Tensor]:
        """The gradients of the inputs and of both variances, once the diagonal is traced back too."""
        recursion, index = self._recursion, self._index
        gradient, variances = self.by_square[-1], self._variances.clone()
        for layer, step in reversed(list(enumerate(recursion.steps))):
            moments = step.moments
            slope = moments.elasticity * moments.square * reciprocal(moments.scale.square())
            by_variance = gradient * slope[index] + self._by_scale[layer]
            variances += torch.stack(
                [by_variance @ recursion.squares[layer][index], by_variance.sum()]
            )
            gradient = by_variance * recursion.weight_var + self.by_square[layer]
        return self._x + 2 / recursion.x.shape[1] * gradient[:, None] * recursion.x[
            index
        ], variances
