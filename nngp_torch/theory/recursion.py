"""The kernel recursion (eq. 32), for any set of pairs.

`rows` and `columns` are indices of inputs that broadcast against each other: a column and a row
for a tile, or two equal lists for scattered pairs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ..arguments import AccuracyError
from ..networks.mlp import MLP
from .close_pairs import close_pair_kernels
from .diagonal import Step, diagonal_steps, reciprocal
from .error_growth import BUDGET, ROUNDING, from_scales, grown, series_tolerance, worst_case

_CLOSE_PAIR_ENTRIES = 2**20  # of inputs gathered at once
_NTK_BUDGET = 1e-8
Places = tuple[Tensor, ...]


class Stage(NamedTuple):
    """One layer of the recursion. Where an input meets itself the entries are placeholders."""

    step: Step
    rho: Tensor  # of the pre-activations
    kernel: Tensor
    error: Tensor | None  # the largest so far, where errors are watched


def same_inputs(rows: Tensor, columns: Tensor) -> Places:
    return (rows == columns).nonzero(as_tuple=True)


class Recursion:
    """The limit kernels between the distinct rows of `x`."""

    def __init__(self, net: MLP, x: Tensor) -> None:
        self.x, self.weight_var, self.bias_var = x, net.weight_var, net.bias_var
        square = torch.linalg.vector_norm(x, dim=1).square() / x.shape[1]
        self.steps = diagonal_steps(net, square)
        self.squares = [square, *(step.moments.square for step in self.steps)]
        self.tolerance = series_tolerance(self.steps)
        # Most networks can't amplify rounding for any pair, and need no bookkeeping.
        self._watch_errors = worst_case(self.steps, self.tolerance) > BUDGET

    def gram(self, rows: Tensor, columns: Tensor) -> Tensor:
        """K⁰ of a tile."""
        return (self.x[rows[:, 0]] @ self.x[columns[0]].T).div_(self.x.shape[1])

    def stages(
        self, kernel: Tensor, rows: Tensor, columns: Tensor, same: Places
    ) -> Iterator[Stage]:
        """Layers 1 … L, from K⁰."""
        worst = error = torch.full_like(kernel, ROUNDING) if self._watch_errors else None
        for step in self.steps:
            rho = (kernel * step.gain[rows]).mul_(step.gain[columns])
            if self.bias_var:
                rho.addcmul_(step.bias[rows], step.bias[columns])
            rho.clamp_(-1, 1)
            if same and len(same[0]):
                rho[same] = 0  # the diagonal is known, and ρ = 1 would cost the longest series
            kernel = step.moments.values(rho, rows, columns, self.tolerance)
            if error is not None and worst is not None:
                inverse = reciprocal(step.moments.square.sqrt())
                gap = (1 - (kernel * inverse[rows] * inverse[columns]).abs()).clamp(min=ROUNDING)
                error = error * step.signal[rows] * step.signal[columns] + ROUNDING
                error = grown(step, rows, columns, error, 1 - rho.abs(), gap)
                error += from_scales(step.moments.drift, step, rows, columns, gap)
                error += step.moments.error(self.tolerance)
                worst = torch.maximum(worst, error)
            yield Stage(step, rho, kernel, worst)

    def kernels(self, gram: Tensor, rows: Tensor, columns: Tensor, every_layer: bool) -> Tensor:
        """K⁰ … Kᴸ, or Kᴸ alone, stacked along a first axis."""
        same, kept = same_inputs(rows, columns), [gram]
        for stage in self.stages(gram, rows, columns, same):
            kept = [*kept, stage.kernel] if every_layer else [stage.kernel]
        result = torch.stack(kept) if every_layer else kept[0][None]
        rows, columns = rows.expand_as(gram), columns.expand_as(gram)
        if len(same[0]):
            result.movedim(0, -1)[same] = torch.stack(
                [s[rows[same]] for s in self.squares[-len(result) :]], 1
            )
        if stage.error is not None:
            doubtful = (~(stage.error < BUDGET) & (rows != columns)).nonzero()
            batch = max(1, _CLOSE_PAIR_ENTRIES // self.x.shape[1])
            for pairs in (tuple(each.T) for each in doubtful.split(batch) if len(each)):
                better = close_pair_kernels(
                    self.steps, self.x, rows[pairs], columns[pairs], self.tolerance
                )
                result[-len(better) :, *pairs] = better[-len(result) :]
        return result

    def tangent_diagonal(self) -> Tensor:
        """The readout's NTK of each input with itself."""
        tangent = self.weight_var * self.squares[0] + self.bias_var
        for step in self.steps:
            moments = step.moments
            slope = moments.steepness * (moments.square * reciprocal(moments.scale.square()))
            tangent = self.weight_var * (moments.square + slope * tangent) + self.bias_var
        return tangent

    def tangent(self, gram: Tensor, rows: Tensor, columns: Tensor, diagonal: Tensor) -> Tensor:
        """The readout's NTK: Θ¹ = Σ¹, and Θ^(ℓ+1) = Σ^(ℓ+1) + σ_w² E[φ′φ′] Θ^ℓ."""
        same, tangent = same_inputs(rows, columns), self.weight_var * gram + self.bias_var
        for stage in self.stages(gram, rows, columns, same):
            slopes = stage.step.moments.slopes(stage.rho, rows, columns, self.tolerance)
            tangent = (
                stage.kernel.addcmul(slopes, tangent).mul_(self.weight_var).add_(self.bias_var)
            )
        if stage.error is not None and not ((stage.error < _NTK_BUDGET) | (rows == columns)).all():
            raise AccuracyError(
                "the NTK's recursion amplifies rounding for two nearly parallel inputs; move them "
                "apart, or reduce depth or weight_var"
            )
        tangent[same] = diagonal[rows.expand_as(gram)[same]]
        return tangent
