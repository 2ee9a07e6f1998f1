"""Power series in each entry of an array, whose coefficients are a row's factor times a column's."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from .arrays import is_worth_compiling
from .pair_factors import Factors, Lines, lines_of

_TERMS_AT_ONCE, _FEW_ENTRIES = 32, 256
_SIZES = 1 - np.linspace(0, 1, 257) ** 2  # of |ρ|, as `power_series` looks them up


class PowerSeries:
    """Σ_k left_k right_k ρᵏ over the rising `powers`, which are the factors' rows too.

    `reach[k]` rises with k, and is the largest |ρ| that needs no power above k.
    """

    def __init__(
        self, left: Factors, right: Factors, powers: Sequence[int], reach: np.ndarray
    ) -> None:
        self._left, self._right, self._reach = left, right, reach
        # Compiled code multiplies by ρ or ρ², so wider gaps are filled.
        gaps = pairwise([0, *powers])
        filled = [each for low, high in gaps for each in (*range(low + 2, high, 2), high)]
        self._powers = np.array(filled, np.int64)

    def _count(self, size: np.ndarray | float) -> np.ndarray:
        """Of the powers that |ρ| = `size` needs; all of them beyond the reach."""
        return np.searchsorted(self._powers, np.searchsorted(self._reach, size), side="right")

    def total(self, rho: Tensor, rows: Tensor, columns: Tensor, size: float) -> Tensor:
        """For the places `rows` and `columns`, which broadcast to `rho`. No |ρ| exceeds `size`."""
        powers = self._powers[: self._count(size)]
        if is_worth_compiling(rho, len(powers)):
            lines = lines_of(rho, self._left, self._right, rows, columns)
            if lines:
                return self._compiled_total(lines).view(rho.shape)
        return self._total_by_torch(rho, rows, columns, powers.tolist()[::-1])

    def _total_by_torch(
        self, rho: Tensor, rows: Tensor, columns: Tensor, falling: list[int]
    ) -> Tensor:
        left, right = self._left.values, self._right.values
        if rho.numel() <= _FEW_ENTRIES:  # calls cost more than arithmetic
            index = torch.tensor(falling, device=rho.device, dtype=torch.long).view(
                -1, *[1] * rho.ndim
            )
            return (left[index, rows] * right[index, columns] * rho**index).sum(0)
        next_lower = dict(zip(falling, [*falling[1:], 0]))
        result, small_powers = torch.zeros_like(rho), {1: rho, 2: rho * rho}
        for start in range(0, len(falling), _TERMS_AT_ONCE):
            batch = falling[start : start + _TERMS_AT_ONCE]
            index = torch.tensor(batch, device=rho.device).view(-1, *[1] * rows.ndim)
            for power, a, b in zip(batch, left[index, rows], right[index, columns]):
                result.addcmul_(a, b)
                step = power - next_lower[power]
                if step:
                    result *= small_powers[step]
        return result

    def _compiled_total(self, lines: Lines) -> Tensor:
        """Each vector of entries takes the powers that it needs."""
        from .compiled import polynomials  # numba takes longer to import than a small kernel does

        out = torch.empty(lines.array.shape, dtype=torch.float64, device="cpu")
        polynomials.power_series(*lines.arguments, self._powers, self._count(_SIZES), out.numpy())
        return out
