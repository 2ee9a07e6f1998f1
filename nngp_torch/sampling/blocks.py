"""A sequence of random draws, cut into numbered blocks that can be drawn in any order."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

from ..arguments import whole_number
from ..options import MAX_SEED
from ..workers import pick_device, run_in_order
from .streams import Stream, open_stream

Result = TypeVar("Result")


class Limits(NamedTuple):
    tile: int  # numbers in one array of a batch: within cache, or enough to fill a GPU
    batches: int  # in a block, whose checks and sums they share
    draws: int  # in a batch
    stored: int  # numbers in all the layers of a block


_LIMITS = {"cpu": Limits(2**19, 4, 2**12, 2**26), "cuda": Limits(2**26, 1, 2**18, 2**30)}


class Blocks(ABC):
    """A block's size and numbers depend on the arguments alone, not on the draws asked for."""

    block_size: int

    def __init__(self, width: int, seed: int, device: Any) -> None:
        self.width, self.device = int(width), pick_device(device)
        self.seed = whole_number("seed", seed, low=0, high=MAX_SEED)
        self._limits = _LIMITS[self.device.type]

    @abstractmethod
    def _chunk(self, number: int, count: int) -> Any:
        """The first `count` draws of a block."""

    @abstractmethod
    def bytes_for_a_block(self, kept: int) -> int:
        """Its memory, with `kept` neurons of each layer."""

    def keep(self, neurons: int) -> None:  # noqa: B027
        """Expect observers to read this many neurons of each layer."""

    def _prepare(self) -> None:  # noqa: B027
        """Work shared by all blocks, done before the threads start."""

    def _stream(self, dtype: torch.dtype, *key: int) -> Stream:
        return open_stream(self.seed, (self.width, *key), dtype, self.device)

    def blocks(self, draws: int) -> range:
        return range(-(-draws // self.block_size))

    def run(
        self,
        measure: Callable[[Any], Result],
        receive: Callable[[Result], object],
        draws: int,
        blocks: range | None = None,
    ) -> None:
        """Measure the first `draws` draws, or those in `blocks`; results arrive in order."""
        self._prepare()

        def work(number: int) -> Result:
            return measure(
                self._chunk(number, min(self.block_size, draws - number * self.block_size))
            )

        blocks = self.blocks(draws) if blocks is None else blocks
        run_in_order(work, blocks, receive, self.device, self.bytes_for_a_block(self.width))

    def run_until(
        self,
        measure: Callable[[Any], Result],
        receive: Callable[[Result], object],
        most: int,
        needed: Callable[[], int],
    ) -> None:
        """Draw whole blocks, at most `most` draws, while `needed` asks for more than there are."""
        done = 0
        while (wanted := min(most, needed())) > done:
            blocks = self.blocks(wanted)[len(self.blocks(done)) :]
            done = min(most, blocks.stop * self.block_size)
            self.run(measure, receive, done, blocks)
