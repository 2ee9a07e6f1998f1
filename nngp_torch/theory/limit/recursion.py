"""The kernel recursion (eq. 32), for any architecture and any set of pairs."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...networks.network import Network
from .close_pairs import close_pair_kernels
from .diagonal import Step, diagonal_steps
from .error_growth import BUDGET, series_tolerance, worst_case
from .pairs import Pairs, site_axes
from .rounding_tracker import Watch

_CLOSE_PAIR_ENTRIES = 2**20  # of inputs gathered at once
_NTK_BUDGET = 1e-8


class Stage(NamedTuple):
    step: Step
    rho: Tensor  # of the pre-activations, with 0 in place of the diagonal's 1
    kernel: Tensor
    error: Tensor | None  # each pair's largest so far, where errors are watched


def _amplified(what: str) -> AccuracyError:
    return AccuracyError(
        f"the recursion amplifies rounding in {what} for nearly parallel inputs or patches; move them "
        "apart, or reduce depth or weight_var"
    )


class Recursion:
    """The limit kernels between the distinct inputs `x`."""

    def __init__(self, net: Network, x: Tensor) -> None:
        self.net, self.x, self.features = net, x, net.features(x).contiguous()
        self.weight_var, self.bias_var = net.weight_var, net.bias_var
        self.steps = diagonal_steps(net, x)
        self.squares = [
            self.steps[0].below.flatten(),
            *(step.moments.square for step in self.steps),
        ]
        self.tolerance = series_tolerance(self.steps)
        # Most networks can't amplify rounding for any pair, and need no bookkeeping.
        self._watch_errors = worst_case(self.steps, self.tolerance) > BUDGET
        self.entries_each = math.prod(self.features.shape[1:-1]) ** (1 + net.pooled)

    def gram(self, pairs: Pairs) -> Tensor:
        """K⁰ of a tile."""
        gram = pairs.gram(self.features)
        pairs.put_diagonal(gram, self.squares[0], self.features.shape[1:-1])
        return gram

    def _covariance(
        self, number: int, pairs: Pairs, below: Tensor, carried: Tensor | None
    ) -> Tensor:
        step = self.steps[number - 1]
        driven = pairs.gram(self.net.drive(self.x, number)) if step.wiring.drive_var else None
        return step.wiring.covariance(
            below, carried, driven, site_axes(len(step.sites), pairs.crossed)
        )

    def stages(self, kernel: Tensor, pairs: Pairs) -> Iterator[Stage]:
        """Layers 1 … L, from K⁰."""
        watch = (
            Watch(self.net, self.x, self.steps[0], pairs, self.tolerance)
            if self._watch_errors
            else None
        )
        carried = None
        for number, step in enumerate(self.steps, start=1):
            rows, columns = pairs.indices(step.sites)
            rho = self._covariance(number, pairs, kernel, carried)
            following = self.steps[min(number, len(self.steps) - 1)]
            carried = rho.clone() if following.wiring.keep else None
            rho.mul_(step.inverse[rows]).mul_(step.inverse[columns]).clamp_(-1, 1)
            # The diagonal is known, and ρ = 1 costs the longest series.
            pairs.put_diagonal(rho, 0.0, step.sites)
            exact = watch.before(number, step, rho) if watch else None
            kernel = step.moments.values(rho, rows, columns, self.tolerance)
            worst = watch.after(step, rho, kernel, exact) if watch else None
            pairs.put_diagonal(kernel, step.moments.square, step.sites)
            yield Stage(step, rho, kernel, worst)

    def kernels(self, gram: Tensor, pairs: Pairs, every_layer: bool) -> Tensor:
        """The P×P views of K⁰ … Kᴸ, or of Kᴸ alone, stacked along a first axis."""
        kept = [pairs.view(gram)] if every_layer else []
        for stage in self.stages(gram, pairs):
            if every_layer or stage.step is self.steps[-1]:
                kept.append(pairs.view(stage.kernel))
        result = torch.stack(kept) if every_layer else kept[0][None]
        if stage.error is None or not len(doubtful := (~(stage.error < BUDGET)).nonzero()):
            return result
        if not self.net.plain:
            raise _amplified("the kernel")
        rows, columns = pairs.rows.expand_as(gram), pairs.columns.expand_as(gram)
        for places in (
            tuple(each.T) for each in doubtful.split(max(1, _CLOSE_PAIR_ENTRIES // self.x.shape[1]))
        ):
            better = close_pair_kernels(
                self.steps, self.x, rows[places], columns[places], self.tolerance
            )
            result[-len(better) :].movedim(0, -1)[places] = better[-len(result) :].T
        return result

    def tangent(self, gram: Tensor, pairs: Pairs) -> Tensor:
        """The readout's NTK. It obeys Σ's recursion, with K + E[φ′φ′] Θ in the place of K."""
        below, tangent = gram, None
        for number, stage in enumerate(self.stages(gram, pairs), start=1):
            tangent = self._covariance(number, pairs, below, tangent)
            step, moments = stage.step, stage.step.moments
            slopes = moments.slopes(stage.rho, *pairs.indices(step.sites), self.tolerance)
            pairs.put_diagonal(
                slopes, moments.steepness * (moments.square * step.inverse.square()), step.sites
            )
            below = stage.kernel.addcmul(slopes, tangent)
        if stage.error is not None and not (stage.error < _NTK_BUDGET).all():
            raise _amplified("the NTK")
        return pairs.view(below).mul_(self.weight_var).add_(self.bias_var)[None]
