"""How one layer's pre-activations are made. The sampler draws this, and the theory averages it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, product

import torch
from torch import Tensor

Sites = tuple[int, ...]  # the spatial shape of a layer; empty if it has none
Axes = Sequence[tuple[int, ...]]  # of an array, for each spatial dimension


def central_site(array: Tensor, first_axis: int, dimensions: int) -> Tensor:
    """Where a neuron of a layer with sites is observed."""
    for _ in range(dimensions):
        array = array.select(first_axis, array.shape[first_axis] // 2)
    return array


@dataclass(frozen=True)
class Window:
    """A convolution's filter along each spatial axis, padded by half its size."""

    size: int
    stride: int = 1
    circular: bool = False

    def output(self, sites: Sites) -> Sites:
        return tuple(-(-extent // self.stride) for extent in sites)

    def _runs(self, extent: int, offset: int) -> list[tuple[slice, slice]]:
        """Output sites, and the sites they read at this offset of the filter."""
        runs = []
        reads = enumerate(
            range(offset - self.size // 2, extent + offset - self.size // 2, self.stride)
        )
        for wraps, group in groupby(reads, lambda read: read[1] // extent):
            (first, start), *rest = group
            if self.circular or not wraps:
                start, count = start % extent, len(rest) + 1
                runs.append(
                    (
                        slice(first, first + count),
                        slice(start, start + self.stride * (count - 1) + 1, self.stride),
                    )
                )
        return runs

    def _moves(
        self, shape: Sequence[int], offsets: dict[int, int]
    ) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
        """Indices of an output and of its source, for an offset along each of some axes."""
        for runs in product(*(self._runs(shape[axis], offset) for axis, offset in offsets.items())):
            target, source = [slice(None)] * len(shape), [slice(None)] * len(shape)
            for axis, run in zip(offsets, runs):
                target[axis], source[axis] = run
            yield tuple(target), tuple(source)

    def total(self, kernel: Tensor, axes: Axes) -> Tensor:
        """A kernel summed over the filter's offsets. Axes in one tuple move together."""
        for together in axes:
            shape = list(kernel.shape)
            for axis in together:
                (shape[axis],) = self.output((shape[axis],))
            summed = None
            for offset in sorted(range(self.size), key=lambda o: o != self.size // 2):
                for target, source in self._moves(kernel.shape, dict.fromkeys(together, offset)):
                    if summed is None:  # the centre reads every output site
                        summed = kernel[source].clone(memory_format=torch.contiguous_format)
                    else:
                        summed[target].add_(kernel[source])
            assert summed is not None
            kernel = summed
        return kernel

    def patches(self, a: Tensor, sites: Sites) -> Tensor:
        """From activations [draws, P · sites, n] to what each filter sees, [draws, P · sites′, taps · n]."""
        a = a.unflatten(1, (-1, *sites))
        taps = list(product(range(self.size), repeat=len(sites)))
        result = a.new_zeros(*a.shape[:2], *self.output(sites), len(taps), a.shape[-1])
        for tap, offsets in zip(result.unbind(-2), taps):
            for target, source in self._moves(a.shape, dict(enumerate(offsets, start=2))):
                tap[target] = a[source]
        return result.flatten(-2).flatten(1, -2)


@dataclass(frozen=True)
class Wiring:
    """h^ℓ = keep · h^(ℓ-1) + √weight_var · W a^(ℓ-1) + √drive_var · U x^ℓ + √bias_var · b.

    W and U are scaled by their fan-in. W is a convolution if there is a `window`. With `tied`, all
    such layers share W, U and b.
    """

    weight_var: float
    bias_var: float = 0.0
    keep: float = 0.0
    drive_var: float = 0.0
    window: Window | None = None
    tied: bool = False

    def output(self, sites: Sites) -> Sites:
        return self.window.output(sites) if self.window else sites

    def taps(self, sites: Sites) -> int:
        return self.window.size ** len(sites) if self.window else 1

    def linear(self, below: Tensor, carried: Tensor | None, axes: Axes) -> Tensor:
        """The part of Σ^ℓ that comes from K^(ℓ-1) and from Σ^(ℓ-1), as a new array."""
        if self.window:
            result = self.window.total(below, axes).mul_(
                self.weight_var / math.pow(self.window.size, len(axes))
            )
        else:
            result = below * self.weight_var
        return (
            result.add_(carried, alpha=self.keep**2)
            if self.keep and carried is not None
            else result
        )

    def covariance(
        self,
        below: Tensor,
        carried: Tensor | None,
        driven: Tensor | None,
        axes: Axes,
    ) -> Tensor:
        """Σ^ℓ, where `driven` is the Gram matrix of x^ℓ."""
        result = self.linear(below, carried, axes)
        if self.drive_var and driven is not None:
            result.add_(driven, alpha=self.drive_var)
        return result.add_(self.bias_var) if self.bias_var else result
