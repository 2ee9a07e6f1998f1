"""A Gaussian matrix that is used again and again, drawn only along the directions that it meets."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..primitives.bases import new_directions


class LazyMatrix:
    """Gives a W for one a [draws, rows, fan-in] after another, with the same W [fan-in, neurons].

    W is as Gaussian in any basis, so the basis can be built from the rows of a as they come, and each
    new direction takes one fresh row of `normals`. With `explicit`, the whole of W is drawn at once,
    which is cheaper when the rows will span most of the space. `least` is as in `new_directions`.
    """

    def __init__(
        self, normals: Callable[[int], Tensor], explicit: bool, least: Tensor | None
    ) -> None:
        self._normals, self._explicit, self._least = normals, explicit, least
        self._basis: Tensor | None = None  # [draws, directions, fan-in]
        self._images: Tensor | None = None  # basis · W

    def __call__(self, a: Tensor) -> Tensor:
        if self._explicit:
            if self._images is None:
                self._images = self._normals(a.shape[-1])
            return a @ self._images
        fresh = self._normals(a.shape[1])
        basis = a[:, :0] if self._basis is None else self._basis
        self._basis = torch.cat([basis, new_directions(a, basis, self._least)], 1)
        self._images = fresh if self._images is None else torch.cat([self._images, fresh], 1)
        return a @ self._basis.mT @ self._images
