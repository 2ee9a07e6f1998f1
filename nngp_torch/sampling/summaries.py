"""Numbers that are taken from each network's neurons while those are still in cache.

Holding every neuron of a block for an observer costs several times as much as drawing them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .batch import Scaled


@dataclass(frozen=True)
class Summaries:
    """Named tensors with one row for each of some `networks`, whose numbers rise."""

    networks: np.ndarray
    values: dict[str, Tensor]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        values = {name: torch.cat([p.values[name] for p in parts]) for name in parts[0].values}
        return cls(np.concatenate([part.networks for part in parts]), values)

    def within(self, networks: range) -> "Summaries":
        rows = slice(*np.searchsorted(self.networks, [networks.start, networks.stop]))
        return Summaries(self.networks[rows], {name: v[rows] for name, v in self.values.items()})

    def patched(self, better: Self) -> "Summaries":
        """With some networks replaced by their more precise versions."""
        rows = torch.from_numpy(np.searchsorted(self.networks, better.networks))
        values = {
            name: self.values[name].to(new.dtype).index_copy_(0, rows.to(new.device), new)
            for name, new in better.values.items()
        }
        return Summaries(self.networks, values)


# Takes a batch's numbers, and the neurons [networks, P, n] of each of its layers.
Summariser = Callable[[np.ndarray, list[Scaled]], Summaries]
