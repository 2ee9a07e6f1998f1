"""Which sites a filter or a pooling window reads, along each axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ...primitives.windows import PADDING, Axes, WindowSums, tap_indices

Sites = tuple[int, ...]  # the spatial shape of a value; empty if it has none


def central_site(array: Tensor, first_axis: int, dimensions: int) -> Tensor:
    """Where a neuron of a layer with sites is observed."""
    for _ in range(dimensions):
        array = array.select(first_axis, array.shape[first_axis] // 2)
    return array


@dataclass(frozen=True, eq=False)
class Window:
    """`reads[axis][output, tap]` is the site that is read, or `PADDING`."""

    sites: Sites
    reads: tuple[np.ndarray, ...]

    @classmethod
    def sliding(
        cls, sites: Sites, size: Sites, stride: Sites, dilation: Sites, padding: str
    ) -> Self:
        """As in torch's convolutions. "zeros" and "circular" pad by half the filter."""
        tables = []
        for extent, taps, step, spacing in zip(sites, size, stride, dilation):
            pad = 0 if padding == "valid" else spacing * (taps // 2)
            starts = np.arange(-pad, extent + pad - spacing * (taps - 1), step)
            if not len(starts):
                raise ValueError(f"its window of {list(size)} doesn't fit in sites {list(sites)}")
            table = starts[:, None] + spacing * np.arange(taps)
            inside = (table >= 0) & (table < extent)
            tables.append(
                table % extent if padding == "circular" else np.where(inside, table, PADDING)
            )
        return cls(sites, tuple(tables))

    @classmethod
    def transposed(
        cls, sites: Sites, size: Sites, stride: Sites, dilation: Sites, padding: str
    ) -> Self:
        """As in torch's transposed convolutions; a circular one makes `stride` times the sites."""
        tables = []
        for extent, taps, step, spacing in zip(sites, size, stride, dilation):
            pad = 0 if padding == "valid" else spacing * (taps // 2)
            outputs = (extent - 1) * step + spacing * (taps - 1) + 1 - 2 * pad
            outputs = extent * step if padding == "circular" else outputs
            if outputs < 1:
                raise ValueError(f"its padding leaves nothing of sites {list(sites)}")
            place = np.arange(outputs)[:, None] + pad - spacing * np.arange(taps)
            place = place % outputs if padding == "circular" else place
            is_read = (place % step == 0) & (place >= 0) & (place < extent * step)
            tables.append(np.where(is_read, place // step, PADDING))
        return cls(sites, tuple(tables))

    @classmethod
    def of_matrices(cls, matrices: Sequence[Tensor], most_taps: int) -> Self | None:
        """The unpadded window whose `averaging_matrices` are positive multiples of these, if any."""
        tables = []
        for matrix in (each.numpy() for each in matrices):
            taps = np.flatnonzero(matrix[0] > 0)
            stride = int(matrix[1].argmax() - matrix[0].argmax()) if len(matrix) > 1 else 1
            if not 0 < len(taps) <= most_taps or stride < 1:
                return None
            table = stride * np.arange(len(matrix))[:, None] + taps
            is_read = (table[..., None] == np.arange(matrix.shape[1])).any(1)
            if table.max() >= matrix.shape[1] or (matrix != is_read * matrix.max()).any():
                return None
            tables.append(table)
        return cls(tuple(matrix.shape[1] for matrix in matrices), tuple(tables))

    @property
    def output(self) -> Sites:
        return tuple(len(table) for table in self.reads)

    @property
    def taps(self) -> int:
        return math.prod(table.shape[1] for table in self.reads)

    @cached_property
    def _sums(self) -> WindowSums:
        return WindowSums(self.sites, self.reads)

    def total(self, kernel: Tensor, axes: Axes, scale: float = 1.0, shift: float = 0.0) -> Tensor:
        """scale · (a kernel summed over the taps) + shift, as a new array.

        `axes` has the kernel's axes for each spatial one: two if it pairs every site with every other.
        """
        return self._sums.total(kernel, axes, scale, shift)

    def patches(self, a: Tensor) -> Tensor:
        """From a [..., *sites, n] to what each filter sees, [..., *output, taps, n]."""
        axes = range(-1 - len(self.sites), -1)
        result = a.new_zeros(*a.shape[: axes[0]], *self.output, self.taps, a.shape[-1])
        for tap, runs in enumerate(product(*self._sums.runs)):
            for output, source in tap_indices(a.ndim, dict(zip(axes, runs))):
                result.select(-2, tap)[output] = a[source]
        return result

    def averaging_matrices(self) -> tuple[Tensor, ...]:
        """For each axis, the matrix [output, site] that takes the window's mean."""
        return tuple(
            torch.from_numpy((table[..., None] == np.arange(extent)).mean(1))
            for table, extent in zip(self.reads, self.sites)
        )
