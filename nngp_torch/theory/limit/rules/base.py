"""What a rule is, and the entries of a kernel that it is asked for."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from ....networks.program.window import Sites
from ..pairs import Pairs
from ..statistics import Statistics


@dataclass(frozen=True, slots=True)
class Entries:
    """Some pairs of inputs, at the aligned or the crossed `sites` of one rule's result."""

    statistics: Statistics
    pairs: Pairs
    sites: Sites
    crossed: bool
    masked: bool
    tolerance: float  # of series, relative to the two norms

    @property
    def indices(self) -> tuple[Tensor, Tensor]:
        return self.pairs.indices(self.sites, self.crossed)

    @property
    def site_axes(self) -> list[tuple[int, ...]]:
        """The array's axes for each spatial one."""
        count = len(self.sites)
        return [(axis - count, axis) if self.crossed else (axis,) for axis in range(-count, 0)]

    def left(self, statistic: Tensor) -> Tensor:
        """Of the first member of each pair, from an array [inputs, *sites]."""
        return statistic.reshape(-1)[self.indices[0]]

    def right(self, statistic: Tensor) -> Tensor:
        return statistic.reshape(-1)[self.indices[1]]

    def outer(self, statistic: Tensor) -> Tensor:
        return self.left(statistic) * self.right(statistic)

    @property
    def has_diagonal(self) -> bool:
        """The diagonal is the entries that pair a site of an input with itself."""
        return bool(self.pairs.identical(self.masked))

    @property
    def all_diagonal(self) -> bool:
        return self.pairs.is_own and not self.crossed

    def _by_site(self, array: Tensor) -> Tensor:
        """A view [*pairs, all sites] of the entries that pair a site with itself."""
        pairs, count = array.shape[: self.pairs.rows.ndim], math.prod(self.sites)
        if self.crossed:
            return array.view(*pairs, count, count).diagonal(0, -2, -1)
        return array.view(*pairs, count)

    def diagonal(self, array: Tensor) -> Tensor:
        """[identical pairs, all sites]."""
        return self._by_site(array.contiguous())[self.pairs.identical(self.masked)]

    def on_diagonal(self, statistic: Tensor) -> Tensor:
        """An array [inputs, *sites] in the shape of `diagonal`."""
        rows = torch.broadcast_tensors(self.pairs.rows, self.pairs.columns)[0]
        inputs = rows[self.pairs.identical(self.masked)]
        return statistic.reshape(-1, math.prod(self.sites))[inputs]

    def with_diagonal(self, array: Tensor, values: Tensor | float) -> Tensor:
        """`array`, which may be overwritten, with other values in the shape of `diagonal`."""
        # Autograd may have saved the array.
        array = array.clone() if array.requires_grad else array
        array = array.contiguous()
        self._by_site(array)[self.pairs.identical(self.masked)] = values
        return array


@dataclass(frozen=True, eq=False, kw_only=True)
class Rule(ABC):
    """One step of the limit. Its result describes a group of channels that all have one law.

    No method changes the arrays that it is given.
    """

    slot: int  # its position among the rules
    sources: tuple[int, ...]  # their slots
    place: int  # of the operation in the program that it comes from
    sites: Sites
    gaussian: bool  # each channel is a centred Gaussian
    centred: bool  # the mean over channels is zero
    masked: bool  # it depends on a dropout mask

    has_statistics: ClassVar[bool] = False  # whether it has anything to `record`

    def crosses_sources(self, crossed: bool) -> bool:
        """Whether it needs its sources crossed, for a result that is or isn't."""
        return crossed

    @property
    def measured(self) -> dict[int, bool]:
        """The other slots that `record` reads, and whether it needs them crossed."""
        return {}

    @property
    def uses_means(self) -> bool:
        """Whether its kernel depends on means over channels."""
        return False

    def record(self, statistics: Statistics, measured: Sequence[Tensor]) -> None:  # noqa: B027
        """Add what its other methods read, from each input's kernels with itself."""

    @abstractmethod
    def linear(self, changes: Sequence[Tensor], at: Entries) -> Tensor:
        """The kernel's change for small changes of the sources' kernels, at fixed statistics."""

    def kernel(self, kernels: Sequence[Tensor], at: Entries) -> Tensor:
        """The mean product over channels, from the sources'."""
        return self.linear(kernels, at)

    def tangent(
        self,
        tangents: Sequence[Tensor | None],
        kernels: Sequence[Tensor],
        kernel: Tensor,
        at: Entries,
    ) -> Tensor | None:
        """The NTK of one channel, from the sources'. None stands for zero."""
        if all(tangent is None for tangent in tangents):
            return None
        changes = [
            source.new_zeros(source.shape) if tangent is None else tangent
            for tangent, source in zip(tangents, kernels)
        ]
        return self.linear(changes, at)

    def mean(self, means: Sequence[Tensor], statistics: Statistics) -> Tensor:
        """The mean over channels [inputs, *sites], from the sources'. Not asked of a centred rule."""
        raise NotImplementedError(f"{type(self).__name__} has no mean over channels")
