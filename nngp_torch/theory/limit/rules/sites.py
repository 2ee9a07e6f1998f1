"""The rules that combine sites."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ....networks.program.operations import Mix
from ....networks.program.window import Sites, Window, central_site
from ..pairs import aligned
from ..statistics import Statistics
from .base import Entries, Rule

_MOST_TAPS = 4  # along an axis; for more, a matrix product is quicker than a sum of slices


@dataclass(frozen=True, eq=False, kw_only=True)
class _OnAlignedSites(Rule):
    """A linear map of the trailing axes, which is the same for a kernel and a mean."""

    source_sites: Sites

    @abstractmethod
    def _mapped(self, array: Tensor) -> Tensor: ...

    def linear(self, changes: Sequence[Tensor], at: Entries) -> Tensor:
        return self._mapped(changes[0])

    def mean(self, means: Sequence[Tensor], statistics: Statistics) -> Tensor:
        return self._mapped(means[0])


class SiteAverage(_OnAlignedSites):
    """The kernel of all sites' channels together, as after `Flatten`."""

    def _mapped(self, array: Tensor) -> Tensor:
        return array.flatten(-len(self.source_sites)).mean(-1)


class CentralSite(_OnAlignedSites):
    def _mapped(self, array: Tensor) -> Tensor:
        count = len(self.source_sites)
        return central_site(array, array.ndim - count, count)


class Repeat(_OnAlignedSites):
    """A value without sites, once for each site of a flattened one that it meets."""

    def _mapped(self, array: Tensor) -> Tensor:
        return array[(..., *[None] * len(self.sites))].expand(*array.shape, *self.sites)


@dataclass(frozen=True, eq=False, kw_only=True)
class SiteMap(Rule):
    """out_i = Σ_j M_ij in_j over the sites, so K becomes M K M′ᵀ."""

    source_sites: Sites

    def crosses_sources(self, crossed: bool) -> bool:
        return True

    @abstractmethod
    def _mapped(self, array: Tensor, inputs: Tensor, statistics: Statistics) -> Tensor:
        """M times matrices [*pairs, all sites, any], with the M of `inputs`, which broadcast."""

    @abstractmethod
    def magnitudes(self, power: int, statistics: Statistics) -> tuple["SiteMap", Statistics]:
        """The same map with the entries |M_ij|^power, for estimates of rounding."""

    def linear(self, changes: Sequence[Tensor], at: Entries) -> Tensor:
        pairs, count = changes[0].shape[: at.pairs.rows.ndim], math.prod(self.source_sites)
        array = changes[0].reshape(*pairs, count, count)
        array = self._mapped(array, at.pairs.rows, at.statistics)
        array = self._mapped(array.mT, at.pairs.columns, at.statistics).mT
        array = array.contiguous().view(*pairs, *self.sites, *self.sites)
        return array if at.crossed else aligned(array, self.sites)

    def mean(self, means: Sequence[Tensor], statistics: Statistics) -> Tensor:
        (mean,) = means
        inputs = torch.arange(len(mean), device=mean.device)
        mapped = self._mapped(mean.reshape(len(mean), -1, 1), inputs, statistics)
        return mapped.reshape(len(mean), *self.sites)


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedMap(SiteMap):
    """Pooling and aggregation."""

    mix: Mix

    @cached_property
    def _pooling(self) -> tuple[Window, float] | None:
        """The window and the weight of one tap, if that is all that the matrices are."""
        matrices = self.mix.matrices
        is_by_axis = tuple(matrix.shape[1] for matrix in matrices) == self.source_sites
        window = Window.of_matrices(matrices, _MOST_TAPS) if is_by_axis else None
        if window is None or window.output != self.sites:
            return None
        return window, math.prod(float(matrix.max()) for matrix in matrices)

    def linear(self, changes: Sequence[Tensor], at: Entries) -> Tensor:
        if self._pooling is None:
            return super().linear(changes, at)
        (window, weight), count = self._pooling, len(self.sites)
        first, second = ([(axis,) for axis in range(end - count, end)] for end in (-count, 0))
        array = window.total(window.total(changes[0], first), second, weight**2)
        return array if at.crossed else aligned(array, self.sites)

    def _mapped(self, array: Tensor, inputs: Tensor, statistics: Statistics) -> Tensor:
        mixed = self.mix.apply(array.reshape(1, -1, *array.shape[-2:]))
        return mixed.reshape(*array.shape[:-2], -1, array.shape[-1])

    def magnitudes(self, power: int, statistics: Statistics) -> tuple[SiteMap, Statistics]:
        matrices = tuple(matrix.abs() ** power for matrix in self.mix.matrices)
        return replace(self, mix=replace(self.mix, matrices=matrices)), statistics


@dataclass(frozen=True, eq=False, kw_only=True)
class TiedAttention(SiteMap):
    """One wide head whose keys are its queries: M = softmax(logit_scale · K_queries(x, x))."""

    queries: int
    logit_scale: float
    causal: bool

    has_statistics = True

    @property
    def measured(self) -> dict[int, bool]:
        return {self.queries: True}

    def record(self, statistics: Statistics, measured: Sequence[Tensor]) -> None:
        count = math.prod(self.sites)
        logits = self.logit_scale * measured[0].reshape(-1, count, count)
        if self.causal:
            later = logits.new_ones(count, count, dtype=torch.bool).triu_(1)
            logits = logits.masked_fill(later, -math.inf)
        statistics.attention[self.slot] = logits.softmax(-1)

    def _mapped(self, array: Tensor, inputs: Tensor, statistics: Statistics) -> Tensor:
        return statistics.attention[self.slot][inputs] @ array

    def magnitudes(self, power: int, statistics: Statistics) -> tuple[SiteMap, Statistics]:
        if power == 1:
            return self, statistics
        powers = {self.slot: statistics.attention[self.slot] ** power}
        return self, replace(statistics, attention=powers)
