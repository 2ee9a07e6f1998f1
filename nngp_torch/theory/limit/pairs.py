"""A set of pairs of inputs, and the layout of arrays over them.

An array is [*pairs, *sites] if it is *aligned*, which pairs each site of one input with the same
site of the other. It is [*pairs, *sites, *sites] if it is *crossed*, which pairs all sites.
"""

import math
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from ...networks.program.window import Sites

Places = tuple[Tensor, ...]  # an index for each axis of the pairs


def aligned(crossed: Tensor, sites: Sites) -> Tensor:
    """The entries of a crossed array that pair a site with itself."""
    if not sites:
        return crossed
    pairs, count = crossed.shape[: -2 * len(sites)], math.prod(sites)
    diagonal = crossed.reshape(*pairs, count, count).diagonal(0, -2, -1)
    return diagonal.contiguous().view(*pairs, *sites)


@dataclass(frozen=True)
class Pairs:
    """`rows` and `columns` index inputs, and broadcast: a column and a row, or two equal lists.

    Equal inputs share an index, but not their dropout masks. `same_position` is true where they
    do, and by default that is wherever the indices are equal.
    """

    rows: Tensor
    columns: Tensor
    same_position: Tensor | None = None
    is_own: bool = False  # each pair is an input with itself
    apart: bool = False  # equal indices stand for two inputs of one norm
    _indices: dict[tuple[Sites, bool], tuple[Tensor, Tensor]] = field(default_factory=dict)
    _identical: dict[bool, Places] = field(default_factory=dict)

    @classmethod
    def own(cls, inputs: Tensor) -> Self:
        return cls(inputs, inputs, is_own=True)

    def identical(self, masked: bool) -> Places:
        """The pairs whose members have the same values, after dropout or before any; () if none."""
        if masked not in self._identical:
            self._identical[masked] = () if self.apart else self._find_identical(masked)
        return self._identical[masked]

    def _find_identical(self, masked: bool) -> Places:
        is_on_cpu = self.rows.device.type == "cpu"
        if is_on_cpu and self.rows.max() < self.columns.min():  # as in most tiles
            return ()
        same = self.same_position if masked else None
        places = (self.rows == self.columns if same is None else same).nonzero(as_tuple=True)
        return places if len(places[0]) else ()

    def indices(self, sites: Sites, crossed: bool) -> tuple[Tensor, Tensor]:
        """Both members' places in flat arrays over (input, site). They broadcast to the layout."""
        if not sites:
            return self.rows, self.columns
        if (sites, crossed) not in self._indices:
            count = math.prod(sites)
            within = torch.arange(count, device=self.rows.device)
            rows, columns = (each[..., None] * count + within for each in (self.rows, self.columns))
            ones = (1,) * len(sites) if crossed else ()
            self._indices[sites, crossed] = (
                rows.unflatten(-1, (*sites, *ones)),
                columns.unflatten(-1, (*ones, *sites)),
            )
        return self._indices[sites, crossed]
