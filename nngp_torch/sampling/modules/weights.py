"""The random numbers of one batch of modules, and the products with their lazy matrices."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from scipy import special
from torch import Tensor

from ...networks.modules.graph import Call, Variable
from ...networks.modules.laws import Draw, Piece
from ...networks.modules.replay import Substitute
from ...networks.weights import LAWS
from ..batch import Batch
from ..lazy_matrix import Matrix
from .plan import MatrixPlan, Rows, Use

Parameter = tuple[Draw, str | None]  # copies of one draw are different parameters


class Meeting(NamedTuple):
    """Rows that met a lazy matrix, and zeros added to their result, whose gradient is its δ."""

    rows: Tensor
    probe: Tensor
    transposed: bool


class Weights:
    """With `backward`, `leaves` and `meetings` say how each trainable parameter was used."""

    def __init__(
        self, plan: MatrixPlan, looked_up: dict[Draw, Tensor], batch: Batch, backward: bool
    ) -> None:
        self._plan, self._looked_up, self._batch, self._backward = plan, looked_up, batch, backward
        self._numbers: dict[Draw, Tensor] = {}  # of a lazy draw, only the rows that are looked up
        self._matrices: dict[Draw, Matrix] = {}
        self.leaves: dict[Parameter, Tensor] = {}
        self.meetings: dict[Parameter, list[Meeting]] = defaultdict(list)
        for draw in sorted({*plan.whole, *looked_up}, key=lambda draw: draw.number):
            size = (
                len(looked_up[draw]) * plan.lazy[draw].columns if draw in looked_up else draw.size
            )
            self._numbers[draw] = _drawn(batch, draw, size)

    def _numbers_of(self, piece: Piece) -> Tensor:
        numbers, parameter = self._numbers[piece.draw], (piece.draw, piece.parameter)
        if not (self._backward and piece.is_trainable):
            return numbers
        if parameter not in self.leaves:
            self.leaves[parameter] = numbers.detach().requires_grad_()
        return self.leaves[parameter]

    def _table(self, piece: Piece) -> Tensor:
        return self._numbers_of(piece).view(
            self._batch.draws, -1, self._plan.lazy[piece.draw].columns
        )

    def dense(self) -> dict[Variable, Tensor]:
        return {each: each.law.values(self._numbers_of) for each in self._plan.dense if each.law}

    def substitutes(self) -> dict[Call, Substitute]:
        return {use.call: partial(self._result, use) for use in self._plan.uses}

    def _result(self, use: Use, args: list[Any], zero: Tensor) -> Tensor:
        if use.product is None:
            return _ForAllNetworks.apply(lambda _: self._rows_of(use, args[1]), zero, zero)
        times = partial(self._times, use)
        return use.product.result(args, lambda a: _ForAllNetworks.apply(times, a, zero))

    def _rows_of(self, use: Use, tokens: Tensor) -> Tensor:
        """[draws, *tokens, columns]. A row that is in no part is zero."""
        results = []
        for part in use.parts:
            place = torch.searchsorted(part.in_weight, tokens.long().contiguous()).clamp_(
                max=len(part.scales) - 1
            )
            scales = part.scales[place] * (part.in_weight[place] == tokens)
            known = self._looked_up[part.piece.draw]
            rows = torch.searchsorted(known, part.in_draw[place]).clamp_(max=len(known) - 1)
            results.append(self._table(part.piece)[:, rows] * scales[..., None])
        return sum(results[1:], results[0])

    def _times(self, use: Use, a: Tensor) -> Tensor:
        """From [draws, ..., fan-in] to [draws, ..., neurons]."""
        assert use.product is not None
        rows = a.reshape(len(a), -1, use.product.fan_in)
        results = [self._times_a_part(use, part, rows, use.product.neurons) for part in use.parts]
        return sum(results[1:], results[0]).view(*a.shape[:-1], -1)

    def _times_a_part(self, use: Use, part: Rows, a: Tensor, neurons: int) -> Tensor:
        piece = part.piece
        if part.is_whole:
            return self._times_a_draw(piece, a, piece.scale, not use.sums_over_rows)
        if use.sums_over_rows:
            padded = a.new_zeros(*a.shape[:2], self._plan.lazy[piece.draw].rows)
            padded = padded.index_add(2, part.in_draw, a[..., part.in_weight] * part.scales)
            return self._times_a_draw(piece, padded, 1.0, False)
        some = self._times_a_draw(piece, a, 1.0, True)[..., part.in_draw] * part.scales
        return a.new_zeros(*a.shape[:2], neurons).index_copy(2, part.in_weight, some)

    def _times_a_draw(self, piece: Piece, a: Tensor, gain: float, transposed: bool) -> Tensor:
        """The rows that are looked up, as by a tied embedding, are held whole beside the others."""
        known = self._looked_up.get(piece.draw)
        if known is None:
            return self._times_a_matrix(piece, a, gain, transposed)
        table = self._table(piece) * gain
        if transposed:
            return self._times_a_matrix(piece, a, gain, True).index_copy(2, known, a @ table.mT)
        others = self._times_a_matrix(piece, a.index_fill(2, known, 0), gain, False)
        return others + a[..., known] @ table

    def _times_a_matrix(self, piece: Piece, a: Tensor, gain: float, transposed: bool) -> Tensor:
        draw, lazy = piece.draw, self._plan.lazy[piece.draw]
        if draw not in self._matrices:
            matrix = self._batch.matrix(LAWS["gaussian"], lazy.rows, lazy.columns, lazily=True)
            self._matrices[draw] = _SkippingZeros(matrix) if self._backward else matrix
        result = self._matrices[draw](a, gain, transposed)
        if not (self._backward and piece.is_trainable):
            return result
        probe = result.new_zeros(()).expand_as(result).requires_grad_()
        self.meetings[draw, piece.parameter].append(Meeting(a.detach() * gain, probe, transposed))
        return result + probe


def _drawn(batch: Batch, draw: Draw, size: int) -> Tensor:
    if draw.kind == "mask":
        return batch.normals(size).lt_(special.ndtri(draw.probability))
    entries = LAWS[draw.kind].entries
    assert entries is not None
    return entries(batch.stream.source((size,), batch.dtype))


class _SkippingZeros(Matrix):
    """The pass for one input's output leaves zeros in the rows of the other inputs."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix

    def times(self, a: Tensor, gain: float = 1.0, transposed: bool = False) -> Tensor:
        rows = nonzero_rows(a)
        some = self._matrix.times(a[:, rows], gain, transposed)
        return some.new_zeros(*a.shape[:2], some.shape[2]).index_copy_(1, rows, some)


def nonzero_rows(a: Tensor) -> Tensor:
    """Of [draws, rows, size], in any draw; at least one."""
    rows = a.any(2).any(0).nonzero()[:, 0]
    return rows if len(rows) else rows.new_zeros(1)


class _ForAllNetworks(torch.autograd.Function):
    """Steps out of `vmap`, to apply a function to [draws, ...]. `zero` makes sure that it is inside."""

    @staticmethod
    def forward(function: Callable[[Tensor], Tensor], a: Tensor, zero: Tensor) -> Tensor:
        raise NotImplementedError("only under vmap")

    @staticmethod
    def setup_context(*_: Any) -> None:
        """Autograd follows the function's own operations."""

    @staticmethod
    def vmap(info: Any, axes: Any, function: Any, a: Tensor, zero: Tensor) -> tuple[Tensor, int]:
        every = a.expand(info.batch_size, *a.shape) if axes[1] is None else a.movedim(axes[1], 0)
        return function(every), 0
