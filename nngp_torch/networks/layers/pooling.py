"""The layers that combine sites."""

import math
from dataclasses import dataclass

from numpy.typing import ArrayLike
from scipy import sparse
from torch import Tensor

from ...arguments import ArgumentError
from ...inputs import as_float64
from ..program.builder import Value
from ..program.window import Window
from .base import Layer, PerAxis, checked_per_axis, per_axis


@dataclass
class _Pool(Layer):
    size: PerAxis
    stride: PerAxis | None = None

    def __post_init__(self) -> None:
        self.size = checked_per_axis("size", self.size)
        self.stride = self.size if self.stride is None else checked_per_axis("stride", self.stride)

    def _window(self, x: Value) -> Window:
        sites = x.require_sites()
        size = per_axis("size", self.size, sites)
        stride = per_axis("stride", self.stride or self.size, sites)
        return Window.sliding(sites, size, stride, (1,) * len(sites), "valid")


@dataclass
class AvgPool(_Pool):
    """The mean over windows of `size`, which move by `stride` (by default their size), unpadded."""

    def __call__(self, x: Value) -> Value:
        window = self._window(x)
        return x.mix(window.averaging_matrices(), window.output)


@dataclass
class MaxPool(_Pool):
    """The maximum over windows of `size`, which move by `stride` (by default their size), unpadded."""

    def __call__(self, x: Value) -> Value:
        return x.maximum(self._window(x))


@dataclass
class GlobalAvgPool(Layer):
    """The mean over all sites."""

    def __call__(self, x: Value) -> Value:
        return x.mean_over_sites()


@dataclass
class Flatten(Layer):
    """The channels of all sites as one vector."""

    def __call__(self, x: Value) -> Value:
        return x.flatten()


class Aggregate(Layer):
    """out_i = Σ_j adjacency_ij in_j over the sites, which count row by row: graphs and resizing.

    adjacency: [outputs, sites], dense or sparse. A square one keeps the shape of the sites; any
        other leaves a row.
    """

    def __init__(self, adjacency: Tensor | ArrayLike) -> None:
        if isinstance(adjacency, Tensor):
            adjacency = adjacency.to_dense()
        elif isinstance(adjacency, sparse.sparray | sparse.spmatrix):
            adjacency = adjacency.toarray()
        self.adjacency = as_float64("adjacency", adjacency).detach().cpu().clone()
        if self.adjacency.ndim != 2 or not self.adjacency.numel():
            raise ArgumentError(
                "adjacency", f"must be a matrix; got shape {list(self.adjacency.shape)}"
            )

    def __call__(self, x: Value) -> Value:
        (outputs, columns), sites = self.adjacency.shape, x.require_sites()
        if columns != math.prod(sites):
            raise ValueError(
                f"adjacency has {columns} columns, but its input has sites {list(sites)}"
            )
        return x.mix([self.adjacency], sites if outputs == columns else (outputs,))
