"""All the networks of one width."""

from functools import partial
from typing import Any

import torch

from ..arguments import choice
from ..inputs import LARGEST_KERNEL, SMALLEST_KERNEL, distinct_rows
from ..networks.module import FromModule
from ..networks.network import Network, prepared
from ..options import DTYPES, METHODS
from ..workers import exact_arithmetic, require_memory
from .blocks import Blocks
from .chain import Chain
from .chunk import Block, Chunk
from .module_chain import ModuleChain
from .precision import require_range, summary
from .step import Drawing, Level
from .streams import Stream

_PILOT_DRAWS = 8


class Ensemble(Blocks):
    def __init__(
        self,
        net: Network,
        x: Any,
        width: int,
        seed: int = 0,
        method: str = "auto",
        device: Any = "auto",
        dtype: Any = "auto",
    ) -> None:
        net, x = prepared(net, x)
        self.net, self.widths = net, net.widths(width)
        super().__init__(width, seed, device)
        method = choice("method", method, METHODS)
        dtype = choice("dtype", str(dtype).removeprefix("torch."), DTYPES)
        self._normal_dtype = torch.float64 if dtype == "float64" else torch.float32
        x = x.detach().to(self.device)
        self.points = len(x)
        reduce = "the depth or the number of inputs"
        require_memory(48 * (net.depth + 1) * self.points**2, self.device, reduce)
        with exact_arithmetic():
            self._chain: Chain | ModuleChain
            if isinstance(net, FromModule):  # its inputs may interact, so repeats are kept
                self._index, self._chain = None, ModuleChain(net, x, self.width, method)
            else:
                distinct, self._index = distinct_rows(x)
                self._chain = Chain(net, distinct, self.width, method)
        self.widths, single = (
            self._chain.widths,
            dtype != "float64" and max(self._chain.widths) <= 2**24,
        )
        self._levels = tuple(
            each for each in self._chain.levels if single or each.dtype == torch.float64
        )
        stored = (
            self.points * sum(self.widths)
            + 16 * (net.depth + 1) * self.points**2
            + self._chain.held
        )
        fitting = min(self._tile // self._chain.largest_array, self._most_stored // stored)
        self.block_size = max(1, min(self._most_draws, fitting))
        self._kept, self._piloted = 0, False
        self._require_memory(0)

    def bytes_for_a_block(self, kept: int) -> int:
        kernels = 6 * (self.net.depth + 1) * self.points**2
        neurons = 4 * max(self.widths) + sum(min(kept, n) for n in self.widths)
        return 8 * self.block_size * (kernels + self.points * neurons + 4 * self._chain.held)

    def _require_memory(self, kept: int) -> None:
        require_memory(
            self.bytes_for_a_block(kept),
            self.device,
            "the width, the depth or the number of inputs",
        )

    def _prepare(self) -> None:
        """Skip the levels of precision that a few trial networks already fail."""
        with exact_arithmetic():
            while not self._piloted and len(self._levels) > 1:
                stream, draws = (
                    self._stream(self._normal_dtype, 1, 0),
                    min(_PILOT_DRAWS, self.block_size),
                )
                self._piloted = self._attempt(stream, draws, self._levels[0], 0) is not None
                self._levels = self._levels[not self._piloted :]

    def _chunk(self, number: int, count: int) -> Chunk:
        draw, start = partial(self._block, number, self._levels), number * self.block_size
        return Chunk(draw(0), draw, start, count, self.net, self.width, self.widths, self._index)

    def _block(self, number: int, levels: tuple[Level, ...], kept: int) -> Block:
        if kept > self._kept:  # remembered, so that later blocks are drawn only once
            self._require_memory(kept)
            self._kept = kept
        kept = max(kept, self._kept)
        attempts = (
            self._attempt(self._stream(self._normal_dtype, 0, number), self.block_size, level, kept)
            for level in levels
        )
        return next(filter(None, attempts))

    def _attempt(self, stream: Stream, draws: int, level: Level, kept: int) -> Block | None:
        """A block, or None if `level` was too coarse for it."""
        drawing = Drawing(stream, draws, level, self._tile, kept)
        kernels = self._chain.kernels(drawing)
        holds, lowest, highest = summary(kernels, drawing, max(self.widths))
        if level.dtype == torch.float32:
            holds = holds and self._chain.fits_float32(lowest, highest)
        if not (holds or level.by_qr):
            return None
        if not (
            holds
            and min(lowest) > SMALLEST_KERNEL
            and max(highest) < LARGEST_KERNEL
            and min(highest[1:]) > 0
        ):
            require_range(kernels)
        return Block(kernels, drawing.fields, kept)
