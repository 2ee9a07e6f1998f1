"""The limit of a network as whole matrices, without derivatives.

With `split`, a matrix is between x[:split] and x[split:]; without, between x and itself.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ...inputs import distinct_rows
from ...networks.program.program import Program
from ...workers import exact_arithmetic
from .angle_table import AngleTable, worth_a_table
from .pair_pass import PairPass
from .pairs import Pairs
from .rules.base import Rule
from .tiling import fill


class LimitValues:
    """Of the slots `outputs` of a program's `rules`."""

    def __init__(
        self,
        program: Program,
        rules: Sequence[Rule],
        outputs: Sequence[int],
        x: Tensor,
        tightest: bool = False,
    ) -> None:
        with exact_arithmetic():
            distinct, index = distinct_rows(x)
            self.pair_pass = PairPass(program.with_numbers(), rules, outputs, distinct, tightest)
        self._positions = torch.arange(len(x), device=x.device)
        self._index = self._positions if index is None else index

    def matrices(
        self, compute: Callable[[Pairs], Tensor], layers: int, split: int | None = None
    ) -> Tensor:
        """[layers, rows, columns], from `compute` on tiles of pairs of the distinct inputs."""

        def tile(down: Tensor, across: Tensor) -> Tensor:
            down, across = down[:, None], across[None, :]
            rows, columns = self._index[down], self._index[across]
            if self._index is self._positions:  # no input is repeated
                return compute(Pairs(rows, columns))
            return compute(Pairs(rows, columns, down == across))

        columns = self._positions[split:] if split else None
        entries_each = self.pair_pass.schedule.entries_each
        return fill(tile, layers, self._positions[:split], columns, entries_each)

    def _kernels_of_tile(self, pairs: Pairs) -> Tensor:
        # Large images have tiles of one pair, and the first pass has done those on the diagonal.
        is_one_pair = pairs.rows.numel() == pairs.columns.numel() == 1
        if is_one_pair and pairs.identical(masked=True):
            return self._variances(pairs.rows)
        return self.pair_pass.kernels(pairs)

    def _variances(self, inputs: Tensor) -> Tensor:
        variances = self.pair_pass.statistics.variances
        return torch.stack([variances[slot][inputs] for slot in self.pair_pass.outputs])

    def kernels(self, split: int | None = None) -> Tensor:
        """[outputs, rows, columns]."""
        compute = self._kernels_of_tile
        count = len(self._positions[:split]) * len(self._positions[split:])
        with exact_arithmetic():
            if worth_a_table(self.pair_pass, count):
                compute = AngleTable(self.pair_pass).kernels
        return self.matrices(compute, len(self.pair_pass.outputs), split)

    def diagonals(self) -> Tensor:
        """[outputs, P]: each input with itself."""
        return self._variances(self._index)

    def tangent(self, split: int | None = None) -> Tensor:
        """The NTK [rows, columns] of the one output."""
        result = self.matrices(self.pair_pass.tangent, 1, split)[0]
        if not math.isfinite(result.sum()):
            raise ValueError("the NTK overflows float64's range; reduce depth or weight_var")
        return result
