"""The rules for activations, normalisation and dropout."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ....networks.activations import Activation
from ....transforms import not_negative
from ..statistics import Statistics
from .base import Entries, Rule


@dataclass(frozen=True, eq=False, kw_only=True)
class Activate(Rule):
    """K = E[φ(u) φ(v)] for a Gaussian source, and the NTK is multiplied by E[φ′(u) φ′(v)]."""

    activation: Activation

    has_statistics = True

    def record(self, statistics: Statistics, measured: Sequence[Tensor]) -> None:
        variance = not_negative(statistics.variances[self.sources[0]]).flatten()
        statistics.moments[self.slot] = statistics.moments_of(self.activation, variance, self.place)

    def linear(self, changes: Sequence[Tensor], at: Entries) -> Tensor:
        raise NotImplementedError("an activation's slope depends on the kernel")

    def _off_diagonal(self, covariance: Tensor, at: Entries) -> Tensor:
        """The diagonal's moments are known already, so any covariance will do there."""
        if at.has_diagonal and at.statistics.moments[self.slot].avoids_diagonal:
            return at.with_diagonal(covariance.clone(), 0.0)
        return covariance

    def kernel(self, kernels: Sequence[Tensor], at: Entries) -> Tensor:
        moments = at.statistics.moments[self.slot]
        if at.all_diagonal:
            return at.left(moments.square)
        kernel = moments.product(self._off_diagonal(kernels[0], at), *at.indices, at.tolerance)
        if at.has_diagonal:
            return at.with_diagonal(kernel, at.on_diagonal(moments.square))
        return kernel

    def tangent(
        self,
        tangents: Sequence[Tensor | None],
        kernels: Sequence[Tensor],
        kernel: Tensor,
        at: Entries,
    ) -> Tensor | None:
        if tangents[0] is None:
            return None
        moments = at.statistics.moments[self.slot]
        slopes = moments.slope_product(
            self._off_diagonal(kernels[0], at), *at.indices, at.tolerance
        )
        if at.has_diagonal:
            slopes = at.with_diagonal(slopes, at.on_diagonal(moments.square_slope))
        is_differentiated = slopes.requires_grad or tangents[0].requires_grad
        return slopes * tangents[0] if is_differentiated else slopes.mul_(tangents[0])

    def mean(self, means: Sequence[Tensor], statistics: Statistics) -> Tensor:
        return statistics.moments[self.slot].mean.view(-1, *self.sites)


@dataclass(frozen=True, eq=False, kw_only=True)
class Centre(Rule):
    """a − c, where c is the mean over the channels of the `whole` value that a is a group of."""

    whole: int

    @property
    def measured(self) -> dict[int, bool]:
        return {self.whole: False}

    @property
    def uses_means(self) -> bool:
        return True

    def linear(self, changes: Sequence[Tensor], at: Entries) -> Tensor:
        return changes[0]

    def kernel(self, kernels: Sequence[Tensor], at: Entries) -> Tensor:
        before = at.statistics.means[self.sources[0]]
        after = before - at.statistics.means[self.whole]
        return kernels[0] - at.outer(before) + at.outer(after)

    def mean(self, means: Sequence[Tensor], statistics: Statistics) -> Tensor:
        return means[0] - statistics.means[self.whole]


@dataclass(frozen=True, eq=False, kw_only=True)
class Rescale(Rule):
    """a / √(mean square + eps), over the `whole` value, of which a site of a is this `share`."""

    whole: int
    share: float
    eps: float
    argument: int | None  # h, if a is φ(h) less its mean, and so is exactly zero where h is

    has_statistics = True

    @property
    def measured(self) -> dict[int, bool]:
        return {self.whole: False}

    def record(self, statistics: Statistics, measured: Sequence[Tensor]) -> None:
        square = not_negative(measured[0]) + self.eps
        gain = torch.where(square > 0, square, 1.0).rsqrt()
        # What rounding leaves of a constant must not be scaled up. Its derivatives aren't zero.
        if self.argument is not None and not gain.requires_grad:
            gain = gain * (statistics.variances[self.argument] > 0)
        statistics.gains[self.slot] = gain

    def linear(self, changes: Sequence[Tensor], at: Entries) -> Tensor:
        gain = at.statistics.gains[self.slot]
        return changes[0] * at.left(gain) * at.right(gain)

    def mean(self, means: Sequence[Tensor], statistics: Statistics) -> Tensor:
        return means[0] * statistics.gains[self.slot]


@dataclass(frozen=True, eq=False, kw_only=True)
class Drop(Rule):
    """Keeps each entry with probability `keep`, and otherwise puts `fill` in its place.

    Dropout has the fill 0, and an activation after it makes that φ(0).
    """

    keep: float
    fill: float

    @property
    def uses_means(self) -> bool:
        return self.fill != 0

    def linear(self, changes: Sequence[Tensor], at: Entries) -> Tensor:
        return self._by_diagonal(changes[0] * self.keep**2, changes[0], 0.0, at)

    def kernel(self, kernels: Sequence[Tensor], at: Entries) -> Tensor:
        apart, filled = kernels[0] * self.keep**2, (1 - self.keep) * self.fill
        if self.fill:
            kept = self.keep * at.statistics.means[self.sources[0]]
            apart = apart + filled * (at.left(kept) + at.right(kept) + filled)
        return self._by_diagonal(apart, kernels[0], filled * self.fill, at)

    def _by_diagonal(self, apart: Tensor, source: Tensor, offset: float, at: Entries) -> Tensor:
        """On the diagonal both members of a pair have the same mask."""
        if not at.has_diagonal:
            return apart
        return at.with_diagonal(apart, self.keep * at.diagonal(source) + offset)

    def mean(self, means: Sequence[Tensor], statistics: Statistics) -> Tensor:
        return self.keep * means[0] + (1 - self.keep) * self.fill
