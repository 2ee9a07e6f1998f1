"""The kernel recursion (eq. 32), one cache-sized tile of pairs at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..networks.mlp import MLP
from .close_pairs import close_pair_kernels
from .diagonal import Step, diagonal_steps, reciprocal
from .error_growth import BUDGET, ROUNDING, from_scales, grown, series_tolerance, worst_case

_CLOSE_PAIR_ENTRIES = 2**20  # of inputs gathered at once


class Recursion:
    """The limit kernels between any rows of `x`."""

    def __init__(self, net: MLP, x: Tensor) -> None:
        self.x = x
        square = x.square().mean(1)
        self.steps = diagonal_steps(net, square)
        self.squares = [square, *(step.moments.square for step in self.steps)]
        self.tolerance = series_tolerance(self.steps)
        self._has_bias = net.bias_var > 0
        # Most networks can't amplify rounding for any pair, and need no bookkeeping.
        self._watch_errors = worst_case(self.steps, self.tolerance) > BUDGET

    def correlation(self, step: Step, kernel: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """ρ of the pre-activations of `step`, from the kernel below."""
        rho = (kernel * step.gain[rows]).mul_(step.gain[columns])
        if self._has_bias:
            rho.addcmul_(step.bias[rows], step.bias[columns])
        return rho.clamp_(-1, 1)

    def tile(self, rows: Tensor, columns: Tensor, every_layer: bool) -> Tensor:
        """K⁰ … Kᴸ, or Kᴸ alone, as [layers, rows, columns]."""
        gram = self.x[rows] @ self.x[columns].T / self.x.shape[1]
        rows, columns = rows[:, None], columns[None, :]
        same = (rows == columns).nonzero(as_tuple=True)
        kept, doubtful = [], None
        for number, (kernel, error) in enumerate(self._layers(gram, rows, columns, same)):
            if error is not None:
                doubtful = ~(error < BUDGET) if doubtful is None else doubtful | ~(error < BUDGET)
            if every_layer or number == len(self.steps):
                kernel[same] = self.squares[number][rows[same[0], 0]]
                kept.append(kernel)
        result = torch.stack(kept) if every_layer else kept[0][None]
        if doubtful is not None:
            doubtful[same] = False
            for pairs in doubtful.nonzero().split(max(1, _CLOSE_PAIR_ENTRIES // self.x.shape[1])):
                if len(pairs):
                    i, j = pairs.T
                    better = close_pair_kernels(
                        self.steps, self.x, rows[i, 0], columns[0, j], self.tolerance
                    )
                    result[-len(better) :, i, j] = better[-len(result) :]
        return result

    def _layers(
        self, kernel: Tensor, rows: Tensor, columns: Tensor, same: tuple[Tensor, ...]
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Each layer's kernel, and the error of its correlations where that is watched."""
        yield kernel, None
        error = torch.full_like(kernel, ROUNDING) if self._watch_errors else None
        for step in self.steps:
            rho = self.correlation(step, kernel, rows, columns)
            if len(same[0]):
                rho[same] = 0  # the diagonal is known, and ρ = 1 would cost the longest series
            kernel = step.moments.values(rho, rows, columns, self.tolerance)
            if error is not None:
                inverse = reciprocal(step.moments.square.sqrt())
                gap = (1 - (kernel * inverse[rows] * inverse[columns]).abs()).clamp(min=ROUNDING)
                error = error * step.signal[rows] * step.signal[columns] + ROUNDING
                error = grown(step, rows, columns, error, 1 - rho.abs(), gap)
                error += from_scales(step.moments.drift, step, rows, columns, gap)
                error += step.moments.error(self.tolerance)
            yield kernel, error
