"""All the networks of one width."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..arguments import choice
from ..inputs import LARGEST_KERNEL, SMALLEST_KERNEL, distinct_rows, mirrored
from ..memory import require_memory
from ..networks.module import FromModule
from ..networks.network import Inputs, Network, prepared
from ..networks.program.program import Program
from ..options import DTYPES, METHODS
from ..primitives.arrays import empty_result, joined
from ..primitives.streams import NetworkSequence
from ..workers import exact_arithmetic
from . import stream_keys
from .batch import Batch, Precision, Scaled
from .blocks import Blocks
from .chunk import ALL_NEURONS, Block, Chunk
from .interpreter import ProgramSampler
from .modules.choice import module_sampler, program_to_sample
from .packing import Packing
from .precision import precision_losses, require_range
from .sampler import Sampler
from .sizing import Sizing, group_for
from .summaries import Summaries

_PILOT_DRAWS = 32  # at most
_PILOT_NUMBERS = 2**19  # in all their arrays
_WIDEST_IN_FLOAT32 = 2**24
_BYTES_FOR_AN_ENTRY = 48  # of one network's kernels: six float64 copies


class _Attempt(NamedTuple):
    block: Block
    failed: Tensor | None  # the places of the networks that need a finer precision, if any do
    is_well_in_range: bool  # of the others


class Ensemble(Blocks):
    def __init__(
        self,
        net: Network,
        x: Inputs,
        width: int,
        seed: int = 0,
        method: str = "auto",
        device: str | torch.device = "auto",
        dtype: str | torch.dtype = "auto",
        program: Program | None = None,
        backward: bool = False,
    ) -> None:
        """`program` takes the place of the network's own, to report other layers of it."""
        net, x = prepared(net, x)
        net.widths(width)  # refuses a bad one
        self.net, self._depth = net, program.depth if program else net.depth
        passes = 2 if backward else 1
        self.matrices = passes * (self._depth + 1)  # that each network gives
        super().__init__(width, seed, device)
        method = choice("method", method, METHODS)
        dtype = choice("dtype", str(dtype).removeprefix("torch."), DTYPES)
        x = x.detach().to(self.device)
        self.points = len(x)
        reduce = "the depth or the number of inputs"
        require_memory(_BYTES_FOR_AN_ENTRY * self.matrices * self.points**2, self.device, reduce)
        self._sampler: Sampler
        with exact_arithmetic():
            if isinstance(net, FromModule) and not (program or backward) and method == "auto":
                program = program_to_sample(net, x, self.width)
            if isinstance(net, FromModule) and not program:
                index = None  # its inputs may interact, so repeats are kept
                self._sampler = module_sampler(net, x, self.width, method, backward)
            else:
                program = program or net.program(x)
                distinct, index = distinct_rows(x) if program.inputs_are_separate else (x, None)
                self._sampler = ProgramSampler(program, distinct, self.width, method, backward)
        sampler = self._sampler
        self.widths, self.work = sampler.widths, sampler.work
        self.packing = Packing(
            mirrored(sampler.first_kernel), x.new_tensor(sampler.multipliers), index
        )
        may_be_float32 = dtype != "float64" and max(self.widths) <= _WIDEST_IN_FLOAT32
        self._precisions = [
            p for p in sampler.precisions if may_be_float32 or p.dtype == torch.float64
        ]
        normal_dtype = torch.float64 if dtype == "float64" else torch.float32
        size = sampler.largest_array + sampler.weights
        self._sequence = NetworkSequence(
            self.seed, (self.width, stream_keys.NETWORKS), self.device, size, normal_dtype
        )
        is_compiled = self.device.type == "cpu" and dtype != "float64"
        holds_weights = not (is_compiled and program and program.gaussian_weights)
        self._resize(Sizing(self._limits, sampler, self.points, passes, holds_weights))
        self._kept, self._piloted = 0, False
        self._require_memory(0)

    def _resize(self, sizing: Sizing) -> None:
        self._sizing, self.group = sizing, sizing.group
        self._batch_size, self.block_size = sizing.batch_and_block()

    def sum_in_groups(self, draws: int) -> None:
        """From now on, chunks hold the sums of the Gram matrices of each `group` of networks.

        With many inputs, that spares most of the work on each entry. `draws` are the fewest that will
        be drawn.
        """
        if not self._sampler.needs_each_gram:
            self._resize(replace(self._sizing, group=group_for(self.points, draws)))

    def shorten_blocks(self) -> None:
        """For observers, whose float64 copies of a long block's neurons would leave the cache."""
        shorter = self._limits._replace(batches=max(1, self._limits.batches // 4))
        self._resize(replace(self._sizing, limits=shorter))

    def bytes_for_a_block(self, kept: int) -> int:
        return self._sizing.bytes_for_a_block(kept, is_summarised=bool(self.summariser))

    def _require_memory(self, kept: int) -> None:
        reduce = "the width, the depth or the number of inputs"
        require_memory(self.bytes_for_a_block(kept), self.device, reduce)

    def keep(self, neurons: int) -> None:
        """Hold this many neurons of each layer from now on, so that no block is drawn twice for them."""
        if neurons > self._kept:
            self._require_memory(neurons)
            self._kept = neurons

    def _prepare(self) -> None:
        """Skip the precisions at which many of a few trial networks would have to be drawn again."""
        trials = np.arange(min(_PILOT_DRAWS, _PILOT_NUMBERS // self._sequence.size))
        if self._piloted or len(trials) < 4:
            return
        sequence = replace(self._sequence, key=(self.width, stream_keys.PRECISION_PILOT))
        with exact_arithmetic():
            while len(self._precisions) > 1:
                failed = self._attempt(
                    sequence, trials, self._precisions[0], kept=0, group=self.group
                ).failed
                if failed is None or 4 * len(failed) * self.group <= len(trials):
                    break
                del self._precisions[0]
        self._piloted = True

    def _chunk(self, networks: range) -> Chunk:
        def redraw(networks: range, kept: int) -> Block:
            return self._block(networks, self._precisions, kept)

        block = redraw(networks, 0)
        return Chunk(block, redraw, networks, self.net, self.width, self.widths, self.packing)

    def _block(self, networks: range, precisions: Sequence[Precision], kept: int) -> Block:
        self.keep(kept)
        numbers, kept = np.arange(networks.start, networks.stop), max(kept, self._kept)
        block, places, in_range = None, None, True
        for precision in precisions:
            chosen = numbers if places is None else numbers[places.cpu().numpy()]
            part, failed, part_in_range = self._attempt(
                self._sequence, chosen, precision, kept, self.group
            )
            block = part if block is None or places is None else block.patched(places, part)
            in_range &= part_in_range
            if failed is None:
                break
            if self.group == 1:  # otherwise the whole block is drawn again
                places = failed if places is None else places[failed]
        assert block is not None
        if failed is not None or not in_range:
            require_range(self.packing.squares(block.packed), self._depth)
        return block

    def _attempt(
        self,
        sequence: NetworkSequence,
        networks: np.ndarray,
        precision: Precision,
        kept: int,
        group: int,
    ) -> _Attempt:
        shape = (math.ceil(len(networks) / group), *self.packing.shape)
        packed, batches = empty_result(shape, self.device, precision.dtype), []
        held, summaries = ALL_NEURONS if self.summariser else kept, []
        for start in range(0, len(networks), self._batch_size):
            stream = sequence.stream(networks[start : start + self._batch_size])
            rows = packed[start // group : (start + self._batch_size) // group]
            batches.append(Batch(stream, precision, held, rows, group))
            self._sampler.draw(batches[-1])
            if self.summariser:
                summaries.append(self.summariser(stream.networks, self._fields(batches[-1])))
            batches[-1].finish(kept)
        fields = [
            Scaled(joined([batch.neurons[layer].values for batch in batches]), field.scale)
            for layer, field in sorted(batches[0].neurons.items())
        ]
        pivots, squares = joined([b.least_pivots for b in batches]), self.packing.squares(packed)
        if group > 1:
            pivots = pivots.min().expand(len(packed))
        failed, lowest, highest = precision_losses(squares, pivots, precision, max(self.widths))
        if precision.dtype == torch.float32 and not self._sampler.fits_float32(lowest, highest):
            failed = torch.arange(len(packed), device=self.device)
        is_well_in_range = min(lowest) > SMALLEST_KERNEL and min(highest[1:]) > 0
        is_well_in_range &= max(highest) < LARGEST_KERNEL
        block = Block(packed, fields, kept, Summaries.joined(summaries) if summaries else None)
        return _Attempt(block, failed, is_well_in_range)

    def _fields(self, batch: Batch) -> list[Scaled]:
        """Its neurons by layer, with repeated inputs put back."""
        fields, index = [field for _, field in sorted(batch.neurons.items())], self.packing.index
        return fields if index is None else [Scaled(f.values[:, index], f.scale) for f in fields]
