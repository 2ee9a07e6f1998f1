"""A Gaussian matrix that is used again and again, drawn only along the directions that it meets."""

from collections.abc import Callable

import torch
from torch import Tensor


class TiedMatrix:
    """Gives A W for one A [draws, rows, fan-in] after another, with the same W [fan-in, neurons].

    W is as Gaussian in any basis, so the basis can be built from the rows of A as they come, by
    Householder reflections. Each new direction takes one fresh row of normals. With `explicit`,
    the whole of W is drawn at once, which is cheaper when the rows will span most of the space.
    """

    def __init__(self, normals: Callable[[int], Tensor], explicit: bool) -> None:
        self._normals, self._explicit = normals, explicit
        self._drawn: list[Tensor] = []
        self._reflections: list[tuple[Tensor, Tensor, Tensor]] = []

    def __call__(self, a: Tensor) -> Tensor:
        if self._explicit:
            self._drawn = self._drawn or [self._normals(a.shape[-1])]
            return a @ self._drawn[0]
        rest, parts = a.mT, []
        for reflectors, factors, signs in self._reflections:
            if not rest.shape[1]:
                break
            rest = torch.ormqr(reflectors, factors, rest, transpose=True)
            parts.append(rest[:, : signs.shape[1]] * signs)
            rest = rest[:, signs.shape[1] :]
        if count := min(rest.shape[1:]):
            reflectors, factors = torch.geqrf(rest)
            triangle = reflectors[:, :count].triu()
            # Fixed signs make every level of precision draw the same network.
            signs = torch.ones_like(factors).copysign(triangle.diagonal(dim1=1, dim2=2))[..., None]
            self._reflections.append((reflectors[..., :count], factors, signs))
            self._drawn.append(self._normals(count))
            parts.append(triangle * signs)
        result = parts[0].mT @ self._drawn[0]
        for part, drawn in zip(parts[1:], self._drawn[1:]):
            result.baddbmm_(part.mT, drawn)
        return result
