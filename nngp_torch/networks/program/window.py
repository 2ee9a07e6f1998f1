"""Which sites a filter or a pooling window reads, along each axis."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

Sites = tuple[int, ...]  # the spatial shape of a value; empty if it has none
PADDING = -1  # in a table of reads


def central_site(array: Tensor, first_axis: int, dimensions: int) -> Tensor:
    """Where a neuron of a layer with sites is observed."""
    for _ in range(dimensions):
        array = array.select(first_axis, array.shape[first_axis] // 2)
    return array


class Run(NamedTuple):
    """Evenly spaced output sites, and the sites that they read through one tap."""

    output: slice
    source: slice


def _runs(reads: np.ndarray) -> list[Run]:
    """From one tap's column of a table. A circular filter breaks into runs where it wraps."""
    outputs = np.flatnonzero(reads != PADDING)
    runs = []
    for run in np.split(outputs, np.flatnonzero(np.diff(reads[outputs]) <= 0) + 1):
        if len(run):
            sources = reads[run]
            steps = (run[1] - run[0], sources[1] - sources[0]) if len(run) > 1 else (1, 1)
            runs.append(
                Run(
                    slice(run[0], run[-1] + 1, steps[0]),
                    slice(sources[0], sources[-1] + 1, steps[1]),
                )
            )
    return runs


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

    @property
    def output(self) -> Sites:
        return tuple(len(table) for table in self.reads)

    @property
    def taps(self) -> int:
        return math.prod(table.shape[1] for table in self.reads)

    @cached_property
    def runs(self) -> list[list[list[Run]]]:
        """By spatial axis and by tap."""
        return [[_runs(column) for column in table.T] for table in self.reads]

    @staticmethod
    def _indices(
        ndim: int, runs_by_axis: dict[int, list[Run]]
    ) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
        """Of an output array and of its source, for one tap along each of some axes."""
        for runs in product(*runs_by_axis.values()):
            output, source = [slice(None)] * ndim, [slice(None)] * ndim
            for axis, run in zip(runs_by_axis, runs):
                output[axis], source[axis] = run
            yield tuple(output), tuple(source)

    def total(self, kernel: Tensor, axes: Sequence[tuple[int, ...]]) -> Tensor:
        """A kernel summed over the taps, as a new array.

        `axes` has the kernel's axes for each spatial one: two if it pairs every site with every other.
        """
        for together, by_tap, extent in zip(axes, self.runs, self.output):
            shape = list(kernel.shape)
            for axis in together:
                shape[axis] = extent
            summed = kernel.new_zeros(shape)
            for runs in by_tap:
                for output, source in self._indices(kernel.ndim, dict.fromkeys(together, runs)):
                    summed[output].add_(kernel[source])
            kernel = summed
        return kernel

    def patches(self, a: Tensor) -> Tensor:
        """From a [..., *sites, n] to what each filter sees, [..., *output, taps, n]."""
        axes = range(-1 - len(self.sites), -1)
        result = a.new_zeros(*a.shape[: axes[0]], *self.output, self.taps, a.shape[-1])
        for tap, runs in enumerate(product(*self.runs)):
            for output, source in self._indices(a.ndim, dict(zip(axes, runs))):
                result.select(-2, tap)[output] = a[source]
        return result

    def averaging_matrices(self) -> tuple[Tensor, ...]:
        """For each axis, the matrix [output, site] that takes the window's mean."""
        return tuple(
            torch.from_numpy((table[..., None] == np.arange(extent)).mean(1))
            for table, extent in zip(self.reads, self.sites)
        )
