"""Orthonormal rows, for many matrices at once. On a GPU, torch's QR would loop over the matrices."""

import torch
from torch import Tensor

from . import triangles
from .arrays import is_large, runs_compiled
from .compiled.bases import orthonormalise

_DEPENDENT = 50  # roundings; a row with no more of its length left has no direction of its own
_FEW_ROWS = 32


def _across(rows: Tensor, basis: Tensor) -> Tensor:
    """What is left of the rows outside the basis. A second pass removes the first one's rounding."""
    for _ in range(2 if basis.shape[1] else 0):
        rows = torch.baddbmm(rows, rows @ basis.mT, basis, alpha=-1)
    return rows


def extended(basis: Tensor | None, rows: Tensor, least: Tensor | None) -> tuple[Tensor, Tensor]:
    """`basis` followed by Gram and Schmidt's direction for each row, and the rows' coefficients in that.

    A row that adds no direction gets zeros. With `least`, a faster way may square the rounding; it
    falls as in `triangles.cholesky`, so that the caller can tell.
    """
    basis = rows[:, :0] if basis is None else basis
    if runs_compiled(rows) and (least is None or not is_large(rows.shape[1])):
        whole = torch.cat([basis, rows], 1).contiguous()
        coefficients = whole.new_zeros(*rows.shape[:2], whole.shape[1])
        least = whole.new_ones(len(whole)) if least is None else least
        dependent = (_DEPENDENT * torch.finfo(rows.dtype).eps) ** 2
        orthonormalise(whole.numpy(), dependent, coefficients.numpy(), least.numpy())
        return whole, coefficients
    new = _one_at_a_time(rows, basis) if least is None else _by_cholesky(rows, basis, least)
    whole = torch.cat([basis, new], 1)
    return whole, rows @ whole.mT


def _by_cholesky(rows: Tensor, basis: Tensor, least: Tensor) -> Tensor:
    rest = _across(rows, basis)
    factor = triangles.cholesky(triangles.grams(rest), least)
    pivots, squares = factor.diagonal(dim1=1, dim2=2), torch.linalg.vecdot(rows, rows)
    shares = torch.where(squares > 0, pivots.square() / squares, 1.0)
    least.copy_(torch.minimum(least, shares.amin(1)))
    pivots += pivots == 0
    identity = torch.eye(rows.shape[1], dtype=rows.dtype, device=rows.device)
    return torch.linalg.solve_triangular(factor, identity, upper=False) @ rest


def _one_at_a_time(rows: Tensor, basis: Tensor) -> Tensor:
    known, whole = basis.shape[1], torch.cat([basis, torch.zeros_like(rows)], 1)
    for place, row in enumerate(rows.split(1, 1), start=known):
        row = row / row.abs().amax(2, keepdim=True).clamp(min=1e-300)  # so its square is in range
        rest = _across(row, whole[:, :place])
        length = rest.norm(dim=2, keepdim=True)
        is_new = length > _DEPENDENT * torch.finfo(row.dtype).eps * row.norm(dim=2, keepdim=True)
        whole[:, place : place + 1] = torch.where(is_new, rest / length, 0.0)
    return whole[:, known:]


def triangular_factor(factor: Tensor) -> Tensor:
    """Cholesky's factor of factor · factorᵀ, without forming that, so that it exists if it is singular."""
    if factor.shape[1] <= _FEW_ROWS and factor.device.type != "cpu":
        return (factor @ _one_at_a_time(factor, factor[:, :0]).mT).tril_()
    # The padding gives rows of zeros a factor of zeros, as `triangles.cholesky` does.
    silent = factor.abs().amax(-1) == 0
    padded = torch.cat([factor, torch.diag_embed(silent.to(factor.dtype))], -1)
    factor = torch.linalg.qr(padded.mT, mode="r").R.mT
    flipped = factor.diagonal(dim1=-2, dim2=-1)[:, None] < 0
    return torch.where(flipped, -factor, factor) * ~silent[..., None]
