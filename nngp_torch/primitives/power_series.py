"""Power series in each entry of an array, whose coefficients are a row's factor times a column's."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .arrays import aligned_like, is_worth_compiling
from .pair_factors import Factors, Lines, lines_of

_TERMS_AT_ONCE, _FEW_ENTRIES = 32, 256
_SIZES = 1 - np.linspace(0, 1, 257) ** 2  # of |ρ|, as `power_series` looks them up


class PowerSeries:
    """Σ_j left_j right_j ρ^powers_j. `self.powers` are the rising `powers`, with wide gaps filled.

    `reach[k]` rises with k, and is the largest |ρ| that needs no power above k.
    """

    def __init__(self, powers: Sequence[int], reach: np.ndarray) -> None:
        # Horner's rule will multiply by ρ or ρ², so a gap gets every second power.
        filled, last = list[int](), 0
        for power in powers:
            if power > last + 2:
                filled += range(last + 2, power, 2)
            filled.append(last := power)
        self.powers, self._powers, self._reach = tuple(filled), np.array(filled, np.int64), reach
        self._counts = self._count(_SIZES)

    def _count(self, size: np.ndarray | float) -> np.ndarray:
        return np.searchsorted(self._powers, np.searchsorted(self._reach, size), side="right")

    def count(self, size: float) -> int:
        """Of the powers that |ρ| = `size` needs; all of them beyond the reach."""
        return int(self._count(size))

    def total(
        self, rho: Tensor, left: Factors, right: Factors, rows: Tensor, columns: Tensor, count: int
    ) -> Tensor:
        """Of the first `count` powers. The places `rows` and `columns` broadcast to `rho`."""
        if is_worth_compiling(rho, count) and (lines := lines_of(rho, left, right, rows, columns)):
            return self._compiled_total(lines, count).view(rho.shape)
        terms = torch.arange(count, device=rho.device).view(-1, *[1] * rho.ndim)
        if rho.numel() <= _FEW_ENTRIES:  # calls cost more than arithmetic
            powers = torch.from_numpy(self._powers[:count]).to(rho.device).view_as(terms)
            return (left.values[terms, rows] * right.values[terms, columns] * rho**powers).sum(0)
        result, steps = torch.zeros_like(rho), {1: rho, 2: rho * rho}
        for start in reversed(range(0, count, _TERMS_AT_ONCE)):
            batch = terms[start : start + _TERMS_AT_ONCE]
            a, b = left.values[batch, rows].unbind(), right.values[batch, columns].unbind()
            for term in reversed(range(start, start + len(batch))):
                result.addcmul_(a[term - start], b[term - start])
                if step := self.powers[term] - (self.powers[term - 1] if term else 0):
                    result *= steps[step]
        return result

    def _compiled_total(self, lines: Lines, count: int) -> Tensor:
        """Each vector of entries takes only the powers that it needs."""
        from .compiled import polynomials  # numba takes longer to import than a small kernel does

        out, counts = aligned_like(lines.array), np.minimum(self._counts, count)
        polynomials.power_series(*lines.arguments, self._powers, counts, out)
        return torch.from_numpy(out)
