"""A sequence of random networks, cut into blocks that can be drawn in any order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from threading import Event
from typing import Any, TypeVar

import torch

from ..arguments import whole_number
from ..options import MAX_SEED
from ..workers import pick_device, run_in_order
from .accumulators import Tally
from .sizing import limits_of
from .summaries import Summariser

Result = TypeVar("Result")


class Blocks(ABC):
    """Network number n is the same whichever block it is drawn in."""

    block_size: int
    summariser: Summariser | None = None  # sees all the neurons of each batch
    _stop: Event | None = None  # for blocks that take long: set when a run ends, or is interrupted

    def __init__(self, width: int, seed: int, device: str | torch.device) -> None:
        self.width, self.device = int(width), pick_device(device)
        self.seed = whole_number("seed", seed, low=0, high=MAX_SEED)
        self._limits = limits_of(self.device)

    @abstractmethod
    def _chunk(self, networks: range) -> Any:
        """These networks, as `measure` takes them."""

    @abstractmethod
    def bytes_for_a_block(self, kept: int) -> int:
        """Its memory, with `kept` neurons of each layer."""

    def keep(self, neurons: int) -> None:  # noqa: B027
        """Expect observers to read this many neurons of each layer."""

    def _prepare(self) -> None:  # noqa: B027
        """Work shared by all blocks, done before the threads start."""

    def blocks(self, networks: range) -> Iterator[range]:
        """Cut at multiples of `block_size`, so that a continued run sums as an uninterrupted one does."""
        size = self.block_size
        for start in range(networks.start // size * size, networks.stop, size):
            yield range(max(start, networks.start), min(start + size, networks.stop))

    def run(
        self, measure: Callable[[Any], Result], receive: Callable[[Result], object], networks: range
    ) -> None:
        """Measure these networks, a block at a time on all cores; results arrive in order."""
        self._prepare()
        run_in_order(
            lambda block: measure(self._chunk(block)),
            self.blocks(networks),
            receive,
            self.device,
            self.bytes_for_a_block(self.width),
            self._stop,
        )

    def tally(
        self, measure: Callable[[Any], Tally], networks: range, earlier: Tally | None = None
    ) -> Tally:
        """The measurements of these networks, merged in order after any `earlier` ones."""
        total = earlier or Tally()

        def receive(part: Tally) -> None:
            nonlocal total
            total = total.merged(part)

        self.run(measure, receive, networks)
        return total
