"""How many networks to draw at once, and the memory that this takes."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from ..primitives.arrays import is_large
from .sampler import Sampler


class Limits(NamedTuple):
    tile: int  # numbers in one array of a batch: within cache, or enough to fill a GPU
    batches: int  # in a block, whose checks and sums they share
    draws: int  # in a batch
    stored: int  # numbers in all the layers of a block


LIMITS = {"cpu": Limits(2**19, 8, 2**12, 2**25), "cuda": Limits(2**26, 1, 2**20, 2**30)}
_BYTES_FOR_LIMITS = 24 * 2**30  # a GPU with less free memory gets smaller blocks
_OBSERVERS_ROOM = 16  # float64 kernels and their temporaries take this many times the packed ones'
_LEAST_LARGE_BLOCK = 16  # merging large kernels costs as much as drawing a few networks
_GROUPS_IN_A_BLOCK = 8
_MOST_IN_A_GROUP, _LEAST_GROUPS = 16, 32
# With fewer inputs groups gain less, so they are used only where the errors hardly notice.
_LEAST_GROUPED_POINTS, _LEAST_GROUPS_OF_FEW_POINTS = 16, 256


def limits_of(device: torch.device) -> Limits:
    limits = LIMITS[device.type]
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + cached
        shrink = 2 ** (_BYTES_FOR_LIMITS // max(1, free)).bit_length()
        return limits._replace(tile=limits.tile // shrink, stored=limits.stored // shrink)
    return limits


def group_for(points: int, draws: int) -> int:
    """How many networks' Gram matrices to sum, leaving enough groups for an honest error."""
    if points < _LEAST_GROUPED_POINTS:
        return 1
    groups = _LEAST_GROUPS if is_large(points) else _LEAST_GROUPS_OF_FEW_POINTS
    return max(1, min(_MOST_IN_A_GROUP, draws // groups))


@dataclass(frozen=True)
class Sizing:
    """A batch of networks goes through the layers together, and a block is measured together."""

    limits: Limits
    sampler: Sampler
    points: int
    passes: int  # 2 with a backward one
    holds_weights: bool  # compiled products never do
    group: int = 1

    @property
    def _kernel_entries(self) -> int:
        """For one network."""
        return self.passes * (len(self.sampler.widths) + 1) * self.points**2 // self.group

    def _neurons(self, kept: int) -> int:
        """The numbers in `kept` neurons of each layer of one network."""
        return self.passes * self.points * sum(min(kept, n) for n in self.sampler.widths)

    def batch_and_block(self) -> tuple[int, int]:
        limits, sampler = self.limits, self.sampler
        # Weights that are never held still count a little, so that a batch doesn't take too long.
        weights = sampler.weights if self.holds_weights else sampler.weights // 16
        largest = sampler.largest_array + self.points**2 // self.group + weights
        of_neurons = self._neurons(max(sampler.widths)) + sampler.lasting
        most = limits.stored // (of_neurons + _OBSERVERS_ROOM * self._kernel_entries)
        batch = max(1, min(limits.draws, limits.tile // largest, most))
        block = min(limits.batches * min(batch, limits.tile / largest), most, 4 * limits.draws)
        if is_large(self.points):
            by_memory = 4 * limits.stored // (of_neurons + self._kernel_entries)
            by_time = 256 * limits.tile // largest
            least = min(_LEAST_LARGE_BLOCK, self.points // _LEAST_LARGE_BLOCK, by_memory, by_time)
            groups = _GROUPS_IN_A_BLOCK if self.group > 1 else 4
            block = max(block, least, groups * self.group)
        batch = self.group * max(1, batch // self.group)
        return batch, batch * max(1, int(block // batch))

    def bytes_for_a_block(self, kept: int, is_summarised: bool) -> int:
        """With `kept` neurons of each layer; a summariser also sees all those of a batch."""
        batch, block = self.batch_and_block()
        results = 6 * self._kernel_entries + self._neurons(kept)
        in_passing = 8 * self.sampler.lasting
        if is_summarised:
            in_passing += self._neurons(max(self.sampler.widths))
        return 8 * (block * results + batch * in_passing)
