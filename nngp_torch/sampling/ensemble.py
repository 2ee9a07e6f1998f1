"""All the networks of one width, as numbered blocks that can be drawn in any order."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeVar

import torch

from ..arguments import choice, whole_number
from ..inputs import as_inputs, distinct_rows
from ..networks.mlp import MLP, require_network
from ..options import DTYPES, MAX_SEED, METHODS
from ..workers import exact_arithmetic, pick_device, require_memory, run_in_order
from .chain import Chain
from .chunk import Block, Chunk
from .precision import LEVELS, Audit, require_range
from .step import Drawing, Level
from .streams import Stream, open_stream

Result = TypeVar("Result")

# Numbers in one layer's array, and draws, for each block: within cache, or enough to fill a GPU.
_BLOCK_LIMITS = {"cpu": (2**19, 2**12), "cuda": (2**26, 2**18)}
_PILOT_DRAWS = 8


class Ensemble:
    """A block's size and numbers depend on the arguments alone, not on the draws asked for."""

    def __init__(
        self,
        net: MLP,
        x: Any,
        width: int,
        seed: int = 0,
        method: str = "auto",
        device: Any = "auto",
        dtype: Any = "auto",
    ) -> None:
        self.net = require_network(net)
        self.widths, self.width = net.widths(width), int(width)
        self.seed = whole_number("seed", seed, low=0, high=MAX_SEED)
        self.device = pick_device(device)
        method = choice("method", method, METHODS)
        dtype = choice("dtype", str(dtype).removeprefix("torch."), DTYPES)
        self._normal_dtype = torch.float64 if dtype == "float64" else torch.float32
        x = as_inputs("x", x).detach().to(self.device)
        self.points = len(x)
        reduce = "the depth or the number of inputs"
        require_memory(48 * (net.depth + 1) * self.points**2, self.device, reduce)
        with exact_arithmetic():
            distinct, self._index = distinct_rows(x)
            self._chain = Chain(net, distinct, self.widths, method)
            self._audit = Audit(net, self._chain, max(self.widths))
        self._levels = LEVELS if dtype != "float64" and self._audit.allows_float32 else LEVELS[1:]
        self._tile, most_draws = _BLOCK_LIMITS.get(self.device.type, _BLOCK_LIMITS["cuda"])
        rows, busiest = len(distinct), self._chain.largest_array
        stored = rows * sum(self.widths) + 2 * (net.depth + 1) * self.points**2
        self.block_size = max(1, min(most_draws, self._tile // busiest, 32 * self._tile // stored))
        self._kept = 0
        self.require_memory()

    def _bytes_for_a_block(self, kept: int) -> int:
        kernels = 6 * (self.net.depth + 1) * self.points**2
        neurons = 4 * max(self.widths) + sum(min(kept, n) for n in self.widths)
        return 8 * self.block_size * (kernels + self.points * neurons)

    def require_memory(self, kept: int = 0) -> None:
        """Refuse if a block with `kept` neurons of each layer can't fit."""
        reduce = "the width, the depth or the number of inputs"
        require_memory(self._bytes_for_a_block(kept), self.device, reduce)

    def blocks(self, draws: int) -> range:
        return range(-(-draws // self.block_size))

    def run(
        self,
        measure: Callable[[Chunk], Result],
        receive: Callable[[Result], object],
        draws: int,
        blocks: range | None = None,
    ) -> None:
        """Measure the first `draws` networks, or those in `blocks`; results arrive in order."""
        with exact_arithmetic():
            levels = self._useful_levels

        def work(number: int) -> Result:
            start, draw = number * self.block_size, partial(self._block, number, levels)
            count = min(self.block_size, draws - start)
            return measure(
                Chunk(draw(0), draw, start, count, self.net, self.width, self.widths, self._index)
            )

        blocks = self.blocks(draws) if blocks is None else blocks
        run_in_order(work, blocks, receive, self.device, self._bytes_for_a_block(max(self.widths)))

    def _stream(self, *key: int) -> Stream:
        return open_stream(self.seed, (self.width, *key), self._normal_dtype, self.device)

    @cached_property
    def _useful_levels(self) -> tuple[Level, ...]:
        """The levels from the first that a few trial networks pass."""
        draws = min(_PILOT_DRAWS, self.block_size)
        for number, level in enumerate(self._levels[:-1]):
            if self._attempt(self._stream(1, 0), draws, level, kept=0):
                return self._levels[number:]
        return self._levels[-1:]

    def _block(self, number: int, levels: tuple[Level, ...], kept: int) -> Block:
        if kept > self._kept:  # remembered, so that later blocks are drawn only once
            self.require_memory(kept)
            self._kept = kept
        kept = max(kept, self._kept)
        attempts = (
            self._attempt(self._stream(0, number), self.block_size, level, kept) for level in levels
        )
        block = next(filter(None, attempts))
        require_range(block.kernels)
        return block

    def _attempt(self, stream: Stream, draws: int, level: Level, kept: int) -> Block | None:
        """A block, or None if `level` was too coarse for it."""
        drawing = Drawing(stream, draws, level, self._tile, kept)
        kernels = self._chain.kernels(self._chain.walk(drawing))
        if level.by_qr or self._audit.passed(kernels, drawing):
            return Block(kernels, drawing.fields, kept)
        return None
