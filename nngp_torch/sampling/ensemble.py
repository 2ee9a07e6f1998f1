"""All the networks of one width."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..arguments import choice
from ..inputs import LARGEST_KERNEL, SMALLEST_KERNEL, distinct_rows
from ..networks.module import FromModule
from ..networks.network import Network, prepared
from ..options import DTYPES, METHODS
from ..primitives import is_large
from ..workers import exact_arithmetic, require_memory
from .blocks import Blocks
from .chain import Chain
from .chunk import Block, Chunk
from .module_chain import ModuleChain
from .precision import require_range, summary
from .step import Drawing, Level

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
        if is_large(self.points):  # merging large kernels costs as much as drawing them
            fitting = max(
                fitting,
                min(
                    8, self._most_stored * 4 // stored, 8 * self._tile // self._chain.largest_array
                ),
            )
        self.block_size = max(1, min(self._most_draws, fitting))
        self._kept, self._piloted = 0, self.block_size < _PILOT_DRAWS  # it would cost a whole block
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
        """Skip the levels of precision that most of a few trial networks fail."""
        with exact_arithmetic():
            while not self._piloted and len(self._levels) > 1:
                drawing = Drawing(
                    self._stream(self._normal_dtype, 1, 0),
                    _PILOT_DRAWS,
                    self._levels[0],
                    self._tile,
                    0,
                )
                failed = self._attempt(drawing)[1]
                self._piloted = failed is None or 2 * len(failed) <= _PILOT_DRAWS
                self._levels = self._levels[not self._piloted :]

    def _chunk(self, number: int, count: int) -> Chunk:
        draw, start = partial(self._block, number, self._levels), number * self.block_size
        return Chunk(draw(0), draw, start, count, self.net, self.width, self.widths, self._index)

    def _block(self, number: int, levels: tuple[Level, ...], kept: int) -> Block:
        if kept > self._kept:  # remembered, so that later blocks are drawn only once
            self._require_memory(kept)
            self._kept = kept
        kept = max(kept, self._kept)
        block, chosen, in_range = None, None, True
        for level in levels:
            drawing = Drawing(
                self._stream(self._normal_dtype, 0, number),
                self.block_size,
                level,
                self._tile,
                kept,
                chosen,
            )
            kernels, failed, ordinary = self._attempt(drawing)
            part, in_range = Block(kernels, drawing.fields, kept), in_range and ordinary
            block = part if block is None or chosen is None else block.patched(chosen, part)
            if failed is None:
                break
            chosen = failed if chosen is None else chosen[failed]
        assert block is not None
        if failed is not None or not in_range:
            require_range(block.kernels)
        return block

    def _attempt(self, drawing: Drawing) -> tuple[Tensor, Tensor | None, bool]:
        """The kernels, the networks that need a finer level, and whether the rest are well within range."""
        kernels = self._chain.kernels(drawing)
        failed, lowest, highest = summary(kernels, drawing, max(self.widths))
        if drawing.level.dtype == torch.float32 and not self._chain.fits_float32(lowest, highest):
            failed = torch.arange(len(kernels), device=self.device)
        return (
            kernels,
            failed,
            min(lowest) > SMALLEST_KERNEL and 0 < min(highest[1:]) <= max(highest) < LARGEST_KERNEL,
        )
