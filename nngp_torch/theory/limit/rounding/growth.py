"""How an error in a pair's correlation grows through an activation.

Two bounds hold for any activation, by Mehler's series. The correlation map's slope is at most
√(χ_u χ_v), where χ is the `steepness`. And the gap 1 − |ρ| never loses relative accuracy, so the
slope is also at most gap_out / gap_in.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...gaussian.adaptive_quadrature import EPS
from ...gaussian.expectations import Expectations

BUDGET = 4e-10  # for the correlation; the diagonal has the rest of 1e-9
ROUNDING = 4 * EPS  # of forming one correlation


@dataclass(frozen=True)
class ActivationErrors:
    """One activation, for the pairs (rows, columns) of places in its flat arrays."""

    moments: Expectations
    scale_error: Tensor  # the relative error of `moments.scale`
    rows: Tensor
    columns: Tensor

    def grown(self, error: Tensor, gap_in: Tensor, gap_out: Tensor) -> Tensor:
        """The error of the activations' gap that follows from `error` in the pre-activations'."""
        steepness = self.moments.steepness
        steepest = steepness[self.rows].sqrt() * steepness[self.columns].sqrt()
        secant = torch.where(gap_in > 0, gap_out / gap_in, torch.inf)
        return torch.minimum(steepest, secant) * error

    def from_scales(self, gap: Tensor) -> Tensor:
        """The error of a gap from errors in the two scales, which turn features at the rate `drift`.

        Unequal scales add to the squared distance, so equal ones feel this only at second order.
        """
        rows, columns, scale = self.rows, self.columns, self.moments.scale
        rate = torch.maximum(self.moments.drift[rows], self.moments.drift[columns])
        uncertainty = rate * (self.scale_error[rows] + self.scale_error[columns])
        mismatch = rate * (scale[rows] - scale[columns]).abs()
        mismatch = (mismatch / torch.maximum(scale[rows], scale[columns])).nan_to_num()
        return uncertainty * (torch.minimum(mismatch, (2 * gap).sqrt()) + uncertainty)
