"""Sums over sliding windows, for arrays that have each spatial axis once or twice."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .arrays import aligned_like, is_worth_compiling

Axes = Sequence[tuple[int, ...]]  # for each spatial axis, the array's one or two that a tap moves

PADDING = -1  # in a table of reads
_LEAST_SITES = 8  # fewer would leave most lanes of a vector empty


class Run(NamedTuple):
    """Evenly spaced output sites, and the sites that they read through one tap."""

    output: slice
    source: slice


def _runs(reads: np.ndarray) -> list[Run]:
    """From one tap's column of a table. A filter breaks into runs where it wraps or is reflected."""
    outputs = np.flatnonzero(reads != PADDING)
    starts = [0]
    for place in range(1, len(outputs)):
        so_far = outputs[max(starts[-1], place - 2) : place + 1]
        is_even = not np.diff(so_far, 2).any() and not np.diff(reads[so_far], 2).any()
        if not is_even or reads[so_far[-1]] <= reads[so_far[-2]]:
            starts.append(place)
    runs = []
    for run in np.split(outputs, starts[1:]):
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


def tap_indices(
    ndim: int, runs_by_axis: dict[int, list[Run]]
) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
    """Of an output array and of its source, for one tap along each of some axes."""
    for runs in product(*runs_by_axis.values()):
        output, source = [slice(None)] * ndim, [slice(None)] * ndim
        for axis, run in zip(runs_by_axis, runs):
            output[axis], source[axis] = run
        yield tuple(output), tuple(source)


def _summed_along(
    array: Tensor, axes: tuple[int, ...], by_tap: list[list[Run]], size: int
) -> Tensor:
    shape = list(array.shape)
    for axis in axes:
        shape[axis] = size
    parts = [
        (output, array[source])
        for runs in by_tap
        for output, source in tap_indices(array.ndim, dict.fromkeys(axes, runs))
    ]
    starts_whole = len(parts) > 1 and all(list(part.shape) == shape for _, part in parts[:2])
    summed = (parts[0][1] + parts[1][1]).contiguous() if starts_whole else array.new_zeros(shape)
    for output, part in parts[2 if starts_whole else 0 :]:
        summed[output].add_(part)
    return summed


class WindowSums:
    """`reads[axis][output, tap]` is the site that is read, or `PADDING`."""

    def __init__(self, sites: tuple[int, ...], reads: tuple[np.ndarray, ...]) -> None:
        self._sites, self._reads = sites, reads
        self._tables: dict[bool, tuple[np.ndarray, np.ndarray]] = {}

    @cached_property
    def runs(self) -> list[list[list[Run]]]:
        """By spatial axis and by tap."""
        return [[_runs(column) for column in table.T] for table in self._reads]

    @cached_property
    def _only_shifts(self) -> bool:
        """Whether the sites stay as they are, and each run reads its neighbours in order."""
        runs = [run for by_tap in self.runs for runs in by_tap for run in runs]
        keeps_sites = self._sites == tuple(len(table) for table in self._reads)
        return keeps_sites and all(run.output.step == run.source.step == 1 for run in runs)

    def total(self, array: Tensor, axes: Axes, scale: float, shift: float) -> Tensor:
        """scale · sum + shift. Both forms add in one order, and so round alike."""
        count, crossed = len(self._sites), len(axes[0]) == 2
        in_order = [each % array.ndim for copy in zip(*axes) for each in copy]
        are_last = in_order == list(range(array.ndim - count * len(axes[0]), array.ndim))
        fills_lanes = math.prod(self._sites) >= _LEAST_SITES
        if is_worth_compiling(array) and are_last and fills_lanes and self._only_shifts:
            return self._compiled_total(array, crossed, scale, shift)
        return self._total_by_torch(array, axes, scale, shift)

    def _total_by_torch(self, array: Tensor, axes: Axes, scale: float, shift: float) -> Tensor:
        for together, by_tap, table in zip(axes, self.runs, self._reads):
            array = _summed_along(array, together, by_tap, len(table))
        if scale != 1:
            array.mul_(scale)
        return array.add_(shift) if shift else array

    def _compiled_total(self, array: Tensor, crossed: bool, scale: float, shift: float) -> Tensor:
        from .compiled import windows  # numba takes longer to import than a small kernel does

        if crossed not in self._tables:
            self._tables[crossed] = self._terms(crossed, windows.LANES, windows.TERMS_TOGETHER)
        count = math.prod(self._sites)
        blocks, lines = (self._sites[0], count // self._sites[0]) if crossed else (1, 1)
        source = array.contiguous().view(-1, blocks, lines, count).numpy()
        out = aligned_like(source)
        windows.shifted_sums(
            source,
            *self._tables[crossed],
            np.array([scale, shift], source.dtype),
            array.new_empty(1, 2, lines, count).numpy(),
            out,
        )
        return torch.from_numpy(out).view(array.shape)

    def _terms(self, crossed: bool, lanes: int, together: int) -> tuple[np.ndarray, np.ndarray]:
        """The terms and masks of `shifted_sums`. A line holds all sites, and each run is one term."""
        count, axes = math.prod(self._sites), len(self._sites)
        most = max(sum(map(len, by_tap)) for by_tap in self.runs)
        terms = np.zeros((axes, count if crossed else 1, most + -most % together, 2), np.int64)
        masks = [np.zeros(count, bool)]  # for the terms that read nothing
        room = -count % lanes
        for axis, place in enumerate(np.indices(self._sites).reshape(axes, count)):
            step = math.prod(self._sites[axis + 1 :])
            runs = [(tap, run) for tap, runs in enumerate(self.runs[axis]) for run in runs]
            for number, (tap, run) in enumerate(runs):
                term = terms[axis, :, number]
                term[:] = (run.source.start - run.output.start) * step, len(masks) * (count + room)
                masks.append((place >= run.output.start) & (place < run.output.stop))
                if crossed:
                    read = self._reads[axis][place, tap]
                    term[:, 0] += (read - place) * step * count
                    term[read == PADDING] = 0
        return terms, -np.pad(masks, ((0, 0), (0, room))).astype(np.int8).ravel()
