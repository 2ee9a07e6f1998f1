"""The mean kernels of one ensemble, to which more draws can be added."""

import math
from collections.abc import Callable

from torch import Tensor

from ..arguments import AccuracyError
from .accumulators import Moments, Tally
from .chunk import Chunk
from .ensemble import Ensemble
from .observing import Observer, observed


class RunningMean:
    """`estimator` turns sampled kernels into values of the same mean, such as a control variate's."""

    def __init__(
        self,
        ensemble: Ensemble,
        observe: Observer | None = None,
        estimator: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self._ensemble, self._observe, self._estimator = ensemble, observe, estimator
        self._kernels: Moments | None = None
        self.observed, self.draws, self._groups = Tally(), 0, 0
        if observe:
            ensemble.shorten_blocks()

    def _measure(self, chunk: Chunk) -> tuple[Moments, int, Tally]:
        if self._estimator:
            kernels = Moments.of(self._estimator(chunk.kernels))
        else:
            kernels = Moments.of_sums(chunk.packed, self._ensemble.group, len(chunk))
        users = observed(self._observe, chunk) if self._observe else Tally()
        return kernels, len(chunk.packed), users

    def _receive(self, parts: tuple[Moments, int, Tally]) -> None:
        kernels, groups, users = parts
        self._kernels = self._kernels.merge(kernels) if self._kernels else kernels
        self._groups, self.observed = self._groups + groups, self.observed.merged(users)

    def draw_until(self, draws: int) -> None:
        if not self.draws and not self._observe and not self._estimator:
            self._ensemble.sum_in_groups(draws)
        if draws > self.draws:
            self._ensemble.run(self._measure, self._receive, range(self.draws, draws))
            self.draws = draws

    @property
    def kernels(self) -> Moments:
        moments = self._kernels
        assert moments is not None
        if self._groups < self.draws:  # the spread between groups has fewer degrees of freedom
            spread = moments.spread * math.sqrt((self.draws - 1) / (self._groups - 1))
            moments = Moments(moments.count, moments.mean, spread)
        return moments if self._estimator else self._ensemble.packing.moments(moments)


def draws_for(target_error: float, error: float, drawn: int, most: int) -> int:
    """How many draws would bring an error down to its target; refuses if `most` won't do."""
    needed = drawn * (error / target_error) ** 2
    if needed > 2 * most or drawn >= most:
        raise AccuracyError(
            f"target_error {target_error:g} needs about {needed:.1e} draws, above the limit of "
            f"{most:,}; loosen it, raise draws, or use control_variate=True"
        )
    # Overshooting makes a stop at a luckily small error unlikely, and with it any bias.
    return min(most, math.ceil(1.15 * needed))
