"""Random matrices W [fan-in, neurons] that are drawn only along the directions that they meet.

Each takes products with itself and with its transpose in any order, and is exact at every size, as
long as its arguments depend on it only through earlier products. Arrays are [draws, rows, size].
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..primitives.bases import extended
from ..primitives.products import overlaps, product

Normals = Callable[[int, int], Tensor]  # from rows and a size to fresh normals [draws, rows, size]


class Matrix(ABC):
    @abstractmethod
    def times(self, a: Tensor, gain: float = 1.0, transposed: bool = False) -> Tensor:
        """gain · a W, or gain · a Wᵀ."""

    def __call__(self, a: Tensor, gain: float = 1.0, transposed: bool = False) -> Tensor:
        """`times`, through which autograd can pass."""
        if a.requires_grad:
            return _Product.apply(a, self, gain, transposed)
        return self.times(a, gain, transposed)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: Tensor, matrix: Matrix, gain: float, transposed: bool) -> Tensor:
        context.product = matrix, gain, transposed
        return matrix.times(a.detach(), gain, transposed)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        matrix, gain, transposed = context.product
        return matrix.times(gradient, gain, not transposed), None, None, None


class ExplicitMatrix(Matrix):
    """Drawn whole: for other laws, and where the rows will span most of the space anyway."""

    def __init__(self, weights: Tensor) -> None:
        self._weights = weights

    def times(self, a: Tensor, gain: float = 1.0, transposed: bool = False) -> Tensor:
        return (a @ (self._weights.mT if transposed else self._weights)).mul_(gain)


class GaussianMatrix(Matrix):
    """Standard normal entries.

    With Y = Q W and V = U Wᵀ known for orthonormal Q and U, a new direction q ⊥ Q has the image
    q Vᵀ U + z (1 − Uᵀ U), for fresh normals z. The transpose exchanges the roles of the two sides.
    `least` is as in `extended`.
    """

    def __init__(self, fan_in: int, neurons: int, normals: Normals, least: Tensor | None) -> None:
        self._sizes, self._normals, self._least = (fan_in, neurons), normals, least
        self._bases: dict[bool, Tensor] = {}  # Q and U, by whether the product is transposed
        self._images: dict[bool, Tensor] = {}  # Y and V

    def times(self, a: Tensor, gain: float = 1.0, transposed: bool = False) -> Tensor:
        own, other, rows = transposed, not transposed, a.shape[1]
        self._bases[own], coefficients = extended(self._bases.get(own), a, self._least)
        images = self._normals(rows, self._sizes[other])
        if other in self._bases:
            known = overlaps(self._bases[own][:, -rows:], self._images[other])
            drawn = overlaps(images, self._bases[other])
            product(known.sub_(drawn), self._bases[other], onto=images)
        if own in self._images:
            images = torch.cat([self._images[own], images], 1)
        self._images[own] = images
        return product(coefficients.mul_(gain), images)


class OrthogonalMatrix(Matrix):
    """A corner of a Haar-orthogonal matrix, scaled to entries of unit variance.

    It maps one orthonormal basis to another, so each new direction gets a random new one.
    """

    def __init__(self, fan_in: int, neurons: int, normals: Normals, least: Tensor | None) -> None:
        self._sizes, self._normals, self._least = (fan_in, neurons), normals, least
        self._bases: dict[bool, Tensor] = {}

    def times(self, a: Tensor, gain: float = 1.0, transposed: bool = False) -> Tensor:
        own, other, rows, size = transposed, not transposed, a.shape[1], max(self._sizes)
        padded = functional.pad(a, (0, size - a.shape[-1]))
        self._bases[own], coefficients = extended(self._bases.get(own), padded, self._least)
        is_new = coefficients[..., -rows:].diagonal(dim1=1, dim2=2) != 0
        fresh = self._normals(rows, size).mul_(is_new[..., None])
        self._bases[other], _ = extended(self._bases.get(other), fresh, self._least)
        images = self._bases[other][..., : self._sizes[other]]
        return product(coefficients.mul_(gain * size**0.5), images)
