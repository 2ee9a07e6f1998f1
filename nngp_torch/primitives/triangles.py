"""Symmetric matrices as their lower triangles [..., rows (rows + 1) / 2], row after row."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from .arrays import empty_result, is_large, runs_compiled
from .compiled import factors, products

_TERMS = 2**13  # longer float32 sums drop their small terms, which biases a kernel


def places_of(rows: Tensor, columns: Tensor) -> Tensor:
    """Where entries with row ≥ column stand in a triangle."""
    return rows * (rows + 1) // 2 + columns


def entries_of(rows: int) -> int:
    return rows * (rows + 1) // 2


def rows_of(triangles: Tensor) -> int:
    return math.isqrt(2 * triangles.shape[-1])


@lru_cache(8)
def _places(rows: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Of the triangle's entries in the flat square, and of the square's in the triangle."""
    down, across = np.tril_indices(rows)
    in_triangle = np.empty((rows, rows), np.int32 if rows < 2**15 else np.int64)
    in_triangle[down, across] = in_triangle[across, down] = np.arange(len(down))
    in_square = (down * rows + across).astype(in_triangle.dtype)
    return torch.from_numpy(in_square).to(device), torch.from_numpy(in_triangle.ravel()).to(device)


def lower(squares: Tensor) -> Tensor:
    return _taken(squares.flatten(-2), _places(squares.shape[-1], squares.device)[0])


def _taken(array: Tensor, places: Tensor) -> Tensor:
    """array[..., places]. NumPy's gather is several times faster than torch's on the CPU."""
    if not runs_compiled(array):
        return array.index_select(-1, places)
    taken = empty_result((*array.shape[:-1], len(places)), array.device, array.dtype)
    np.take(array.numpy(), places.numpy(), -1, taken.numpy(), "wrap")
    return taken


def whole(triangles: Tensor) -> Tensor:
    rows = rows_of(triangles)
    return _taken(triangles, _places(rows, triangles.device)[1]).unflatten(-1, (rows, rows))


def diagonal(triangles: Tensor) -> Tensor:
    row = torch.arange(rows_of(triangles), device=triangles.device)
    return _taken(triangles, row * (row + 3) // 2)


def _as_rows(triangles: Tensor) -> tuple[np.ndarray, int]:
    """For compiled code: the flat memory from the first triangle on, and the step to the next."""
    step = triangles.stride(0)
    span = (len(triangles) - 1) * step + triangles.shape[1]
    return triangles.as_strided((span,), (1,)).numpy(), step


def grams(a: Tensor, out: Tensor | None = None, group: int = 1) -> Tensor:
    """The triangles of a aᵀ, for a [matrices, rows, columns], summed over each `group` of them."""
    if out is None:
        out = a.new_empty(-(-len(a) // group), entries_of(a.shape[1]))
    if not runs_compiled(a):
        return out.copy_(_grams_by_torch(a, group))
    products.lower_grams(a.contiguous().numpy(), group, *_as_rows(out))
    return out


def _grams_by_torch(a: Tensor, group: int) -> Tensor:
    if a.shape[-1] <= _TERMS:
        triangles = lower(a @ a.mT)
    else:
        parts = torch.nn.functional.pad(a, (0, -a.shape[-1] % _TERMS)).unflatten(-1, (-1, _TERMS))
        parts = parts.transpose(1, 2)
        triangles = lower((parts @ parts.mT).sum(1, dtype=torch.float64))
    if group == 1:
        return triangles
    padded = torch.nn.functional.pad(triangles, (0, 0, 0, -len(a) % group))
    return padded.unflatten(0, (-1, group)).sum(1)


def cholesky(triangles: Tensor, least: Tensor, scale: float = 1.0, shift: float = 0.0) -> Tensor:
    """The lower factors [matrices, rows, rows] of scale · G + shift. A row of zeros stays so.

    `least` [matrices] falls, in place, to the least share of a variance that a pivot kept. That is 0
    where a matrix isn't positive definite, and its factor is then of no use.
    """
    if not runs_compiled(triangles):
        return _cholesky_by_torch(triangles, least, scale, shift)
    out = triangles.new_empty(len(triangles), *[rows_of(triangles)] * 2)
    numbers = np.array([scale, shift], out.numpy().dtype)
    factors.cholesky(*_as_rows(triangles), numbers, out.numpy(), least.numpy())
    return out


def _cholesky_by_torch(triangles: Tensor, least: Tensor, scale: float, shift: float) -> Tensor:
    matrices = whole(triangles * scale + shift)
    variances = matrices.diagonal(dim1=1, dim2=2)
    silent = variances == 0
    variances += silent
    factor, info = torch.linalg.cholesky_ex(matrices)
    shares = (factor.diagonal(dim1=1, dim2=2).square() / variances).amin(1)
    least.copy_(torch.where(info == 0, torch.minimum(least, shares), 0.0))
    return factor * ~silent[..., None]


def lower_to_least_gap(triangles: Tensor, least: Tensor) -> None:
    """Lower `least` [matrices] to how nearly rows depend on each other, as `cholesky` does.

    For large matrices, which are often singular and dear to factor, it is the least 1 − |ρ| of a pair.
    """
    if not is_large(rows_of(triangles)):
        cholesky(triangles, least)
        return
    inverse = diagonal(triangles).rsqrt().nan_to_num_(posinf=0.0)
    if runs_compiled(triangles):
        factors.least_gaps(*_as_rows(triangles), inverse.numpy(), least.numpy())
    else:
        correlations = (whole(triangles) * inverse[:, None] * inverse[..., None]).tril_(-1)
        least.copy_(torch.minimum(least, 1 - correlations.abs_().amax((1, 2))))
