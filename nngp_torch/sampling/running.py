"""The mean kernels of one ensemble, to which more draws can be added."""

import math
from collections.abc import Callable

from torch import Tensor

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
        self._own, self.observed, self.draws = Tally(), Tally(), 0

    def _measure(self, chunk: Chunk) -> tuple[Tally, Tally]:
        values = self._estimator(chunk.kernels) if self._estimator else chunk.packed
        users = observed(self._observe, chunk) if self._observe else Tally()
        return Tally(kernels=Moments.of(values)), users

    def _receive(self, parts: tuple[Tally, Tally]) -> None:
        own, users = parts
        self._own, self.observed = self._own.merged(own), self.observed.merged(users)

    def draw_at_least(self, wanted: int, most: float = math.inf) -> None:
        """Whole blocks, unless that would make more than `most` draws."""
        ensemble = self._ensemble
        blocks = ensemble.blocks(wanted)[len(ensemble.blocks(self.draws)) :]
        if blocks:
            self.draws = int(min(most, blocks.stop * ensemble.block_size))
            ensemble.run(self._measure, self._receive, self.draws, blocks)

    @property
    def kernels(self) -> Moments:
        moments = self._own["kernels"]
        return moments if self._estimator else self._ensemble.packing.moments(moments)


def draws_for(target_error: float, error: float, drawn: int, most: int) -> int:
    """How many draws would bring an error down to its target; refuses if `most` won't do."""
    needed = drawn * (error / target_error) ** 2
    if needed > 2 * most or drawn >= most:
        raise ValueError(
            f"target_error {target_error:g} needs about {needed:.1e} draws, above the limit of "
            f"{most:,}; loosen it, raise draws, or use control_variate=True"
        )
    # Overshooting makes a stop at a luckily small error unlikely, and with it any bias.
    return min(most, math.ceil(1.15 * needed))
