"""Sums along the last axis of an array [matrices, rows, length], as float64."""

import torch
from torch import Tensor

from .arrays import runs_compiled
from .compiled import sums


def power_sums(a: Tensor, rows: Tensor, factors: Tensor) -> Tensor:
    """[matrices, 4, len(rows)]: of the powers 1 … 4 of some `rows`, each times its factor."""
    factors = factors.to(a.dtype)
    if not runs_compiled(a):
        return _power_sums_by_torch(a, rows, factors)
    out = a.new_empty(a.shape[0], 4, rows.shape[0], dtype=torch.float64)
    arrays = (each.contiguous().numpy() for each in (a, rows, factors, out))
    sums.power_sums(*arrays)
    return out


def _power_sums_by_torch(a: Tensor, rows: Tensor, factors: Tensor) -> Tensor:
    values = a[:, rows].mul_(factors[:, None])
    square = values * values
    first, second = values.sum(-1), square.sum(-1)
    third, fourth = values.mul_(square).sum(-1), square.square_().sum(-1)
    return torch.stack([first, second, third, fourth], 1).double()


def deviation_sums(a: Tensor, factors: Tensor, centres: Tensor, weights: Tensor) -> Tensor:
    """[matrices, rows, 2]: weighted sums of d² and of d · centres, where d = factors · a − centres.

    `factors` [rows], `centres` [rows, length] and `weights` [length] are float64.
    """
    if not runs_compiled(a):
        return _deviation_sums_by_torch(a, factors, centres, weights)
    out = centres.new_zeros(*a.shape[:2], 2)
    sums.deviation_sums(
        *(each.contiguous().numpy() for each in (a, factors, centres, weights, out))
    )
    return out


def _deviation_sums_by_torch(
    a: Tensor, factors: Tensor, centres: Tensor, weights: Tensor
) -> Tensor:
    deviations = torch.addcmul(-centres, a, factors[:, None])
    weighted = deviations * weights
    return torch.stack([deviations.mul_(weighted).sum(-1), weighted.mul_(centres).sum(-1)], -1)
