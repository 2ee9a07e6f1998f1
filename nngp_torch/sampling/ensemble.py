"""All the networks of one width."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..arguments import choice
from ..inputs import LARGEST_KERNEL, SMALLEST_KERNEL, distinct_rows, mirrored
from ..memory import require_memory
from ..networks.module import FromModule
from ..networks.network import Inputs, Network, prepared
from ..networks.program.program import Program
from ..options import DTYPES, METHODS
from ..primitives import empty_result, is_large
from ..workers import exact_arithmetic
from .batch import Batch, Precision, Scaled
from .blocks import Blocks
from .chunk import Block, Chunk
from .grams import Packing
from .interpreter import ProgramSampler
from .module_sampler import ModuleSampler
from .precision import require_range, summary
from .sampler import Sampler

_PILOT_DRAWS = 8


class Ensemble(Blocks):
    def __init__(
        self,
        net: Network,
        x: Inputs,
        width: int,
        seed: int = 0,
        method: str = "auto",
        device: Any = "auto",
        dtype: Any = "auto",
        program: Program | None = None,
    ) -> None:
        """`program` takes the place of the network's own, to report other layers of it."""
        net, x = prepared(net, x)
        self.net, self._depth = net, program.depth if program else net.depth
        net.widths(width)
        super().__init__(width, seed, device)
        method = choice("method", method, METHODS)
        dtype = choice("dtype", str(dtype).removeprefix("torch."), DTYPES)
        self._normal_dtype = torch.float64 if dtype == "float64" else torch.float32
        x = x.detach().to(self.device)
        self.points = len(x)
        reduce = "the depth or the number of inputs"
        require_memory(48 * (self._depth + 1) * self.points**2, self.device, reduce)
        self._sampler: Sampler
        with exact_arithmetic():
            if isinstance(net, FromModule):  # its inputs may interact, so repeats are kept
                index, self._sampler = None, ModuleSampler(net, x, self.width, method)
            else:
                program = program or net.program(x)
                distinct, index = distinct_rows(x) if program.inputs_are_separate else (x, None)
                self._sampler = ProgramSampler(program, distinct, self.width, method)
        self.widths = self._sampler.widths
        multipliers = x.new_tensor(self._sampler.multipliers)
        self.packing = Packing(mirrored(self._sampler.first_kernel), multipliers, index)
        single = dtype != "float64" and max(self.widths) <= 2**24
        self._precisions = [
            each for each in self._sampler.precisions if single or each.dtype == torch.float64
        ]
        self._batch_size, self._batches = self._sizes()
        self.block_size = self._batch_size * self._batches
        self._kept = 0
        self._piloted = self.block_size < _PILOT_DRAWS  # it would cost a whole block
        self._require_memory(0)

    def _sizes(self) -> tuple[int, int]:
        """The networks in a batch, which goes through the layers together, and the batches in a block."""
        limits, points = self._limits, self.points
        largest = self._sampler.largest_array + points**2
        others = points * sum(self.widths) + self._sampler.lasting
        kernels = (self._depth + 1) * points**2
        most = limits.stored // (others + 16 * kernels)
        size = max(1, min(limits.draws, limits.tile // largest, most))
        draws = min(limits.batches * min(size, limits.tile / largest), most)
        if is_large(points):  # merging large kernels costs as much as batch a few
            roomy = min(2 * limits.stored // (others + kernels), 64 * limits.tile // largest)
            draws = max(draws, min(16, points // 32, roomy))
        return size, max(1, int(draws // size))

    def bytes_for_a_block(self, kept: int) -> int:
        kernels = 6 * (self._depth + 1) * self.points**2
        neurons = 4 * max(self.widths) + sum(min(kept, n) for n in self.widths)
        return 8 * self.block_size * (kernels + self.points * neurons + 4 * self._sampler.lasting)

    def _require_memory(self, kept: int) -> None:
        reduce = "the width, the depth or the number of inputs"
        require_memory(self.bytes_for_a_block(kept), self.device, reduce)

    def keep(self, neurons: int) -> None:
        """Hold this many neurons of each layer from now on, so that no block is drawn twice for them."""
        if neurons > self._kept:
            self._require_memory(neurons)
            self._kept = neurons

    def _new_batch(
        self,
        key: tuple[int, int],
        size: int,
        precision: Precision,
        kept: int,
        chosen: Tensor | None = None,
    ) -> Batch:
        stream = self._stream(self._normal_dtype, *key)
        return Batch(stream, size, precision, self._limits.tile, kept, chosen)

    def _prepare(self) -> None:
        """Skip the precisions that most of a few trial networks fail."""
        trials = min(_PILOT_DRAWS, self._batch_size)
        with exact_arithmetic():
            while not self._piloted and len(self._precisions) > 1:
                failed = self._attempt([self._new_batch((1, 0), trials, self._precisions[0], 0)])[1]
                self._piloted = failed is None or 2 * len(failed) <= trials
                if not self._piloted:
                    del self._precisions[0]

    def _chunk(self, number: int, count: int) -> Chunk:
        first, start = number * self._batches, number * self.block_size
        batches = range(first, first + math.ceil(count / self._batch_size))
        draw = partial(self._block, batches, self._precisions)
        return Chunk(draw(0), draw, start, count, self.net, self.width, self.widths, self.packing)

    def _new_batches(
        self, numbers: range, precision: Precision, kept: int, chosen: Tensor | None
    ) -> list[Batch]:
        """All of these batches, or those that hold the `chosen` among their networks."""
        size, batches = self._batch_size, []
        for place, number in enumerate(numbers):
            own = None if chosen is None else chosen[chosen // size == place] % size
            if own is None or len(own):
                batches.append(self._new_batch((0, number), size, precision, kept, own))
        return batches

    def _block(self, numbers: range, precisions: Sequence[Precision], kept: int) -> Block:
        self.keep(kept)
        kept = max(kept, self._kept)
        block, chosen, in_range = None, None, True
        for precision in precisions:
            part, failed, ordinary = self._attempt(
                self._new_batches(numbers, precision, kept, chosen)
            )
            block = part if block is None or chosen is None else block.patched(chosen, part)
            in_range &= ordinary
            if failed is None:
                break
            chosen = failed if chosen is None else chosen[failed]
        assert block is not None
        if failed is not None or not in_range:
            require_range(self.packing.squares(block.packed))
        return block

    def _attempt(self, batches: list[Batch]) -> tuple[Block, Tensor | None, bool]:
        """The networks, those that need a finer precision, and whether the rest are well within range."""
        precision, counts = batches[0].precision, [batch.draws for batch in batches]
        packed = empty_result((sum(counts), self.packing.length), self.device, precision.dtype)
        for batch, rows in zip(batches, packed.split(counts)):
            grams = self._sampler.grams(batch)
            torch.cat([strip.flatten(1) for strips in grams for strip in strips], 1, out=rows)
        fields = [
            Scaled(_joined([each.values for each in layer]), layer[0].scale)
            for layer in (
                [batch.neurons[number] for batch in batches]
                for number in sorted(batches[0].neurons)
            )
        ]
        least = [each for batch in batches if (each := batch.least_pivots()) is not None]
        pivots, squares = _joined(least) if least else None, self.packing.squares(packed)
        failed, lowest, highest = summary(squares, pivots, precision, max(self.widths))
        if precision.dtype == torch.float32 and not self._sampler.fits_float32(lowest, highest):
            failed = torch.arange(len(packed), device=self.device)
        ordinary = min(lowest) > SMALLEST_KERNEL and min(highest[1:]) > 0
        ordinary &= max(highest) < LARGEST_KERNEL
        return Block(packed, fields, batches[0].kept), failed, ordinary


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
