"""Matrices A with A Aᵀ = Σ. They are [draws, rows, columns], and a row is an input at a site."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..networks.program.operations import Affine
from ..networks.program.window import Window
from ..primitives import triangles
from ..primitives.bases import triangular_factor


@dataclass(frozen=True, eq=False)
class AffinePlan:
    """An `Affine` at one width, between scaled arrays: gain · a W + bias · b."""

    operation: Affine
    neurons: int
    gain: float
    bias: float
    conditional: bool  # factor Σ, and don't draw the weights
    # With a window, the source's rows [taps, rows]. The one after the last is zeros.
    reads: Tensor | None

    def source_rows(self, a: Tensor) -> Tensor:
        """a [draws, P, *sites, n] as the rows that `reads` counts."""
        rows = a.flatten(1, -2)
        return rows if self.reads is None else torch.cat([rows, torch.zeros_like(rows[:, :1])], 1)

    def rows(self, a: Tensor) -> Tensor:
        """What each output site sees of a, as [draws, rows, fan-in]."""
        rows = self.source_rows(a)
        return rows if self.reads is None else rows[:, self.reads.T].flatten(2)

    def gram(self, a: Tensor) -> Tensor:
        """The triangle of the Gram matrix of `rows`."""
        gram, window = triangles.grams(a.flatten(1, -2)), self.operation.window
        if window is None:
            return gram
        count, shape = len(window.sites), (-1, *window.sites)
        axes = [(2 + axis, 3 + count + axis) for axis in range(count)]
        summed = window.total(triangles.whole(gram).unflatten(2, shape).unflatten(1, shape), axes)
        return triangles.lower(summed.flatten(2 + count).flatten(1, 1 + count))

    def wide_factor(self, a: Tensor) -> Tensor:
        """The scaled activations, with a column for the bias."""
        factor = self.rows(a) * self.gain
        return torch.nn.functional.pad(factor, (0, 1), value=self.bias) if self.bias else factor

    def exact_factor(self, a: Tensor) -> Tensor:
        """From the activations themselves. It exists for a singular Σ and keeps close inputs apart."""
        factor = self.wide_factor(a)
        return triangular_factor(factor) if self.conditional else factor


def rows_read(window: Window, points: int, device: torch.device) -> Tensor:
    """`AffinePlan.reads`."""
    count = points * math.prod(window.sites)
    # Counted from 1, so that the padding's zero can become the row after the last.
    numbers = torch.arange(1, count + 1, device="cpu").view(points, *window.sites, 1)
    read = window.patches(numbers).view(-1, window.taps)
    return ((read - 1) % (count + 1)).T.contiguous().to(device)
