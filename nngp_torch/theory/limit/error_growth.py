"""How an error in a pair's correlation grows from layer to layer.

Two bounds hold for any activation, by Mehler's series. The correlation map's slope is at most
√(χ_u χ_v), where χ is the `steepness`. And the gap 1 − |ρ| never loses relative accuracy, so the
slope is also at most gap_out / gap_in.
"""

import torch
from torch import Tensor

from ..gaussian.adaptive_quadrature import EPS
from .diagonal import Step

BUDGET = 4e-10  # for the correlation; the diagonal has the rest of 1e-9
ROUNDING = 4 * EPS  # of forming one correlation


def worst_case(steps: list[Step], tolerance: float, rounding: float = ROUNDING) -> float:
    """The largest error that any pair can have at any layer, from the first bound alone."""
    error = carried = torch.full_like(steps[0].below_error, rounding)
    worst = []
    for step in steps:
        moments, carried = step.moments, step.inherited(error, carried)
        error = moments.steepness * (carried + rounding)
        error = error + moments.error(tolerance) + moments.drift * step.scale_error
        worst.append(error.max())
    return float(torch.stack(worst).max().nan_to_num(nan=torch.inf))


def series_tolerance(steps: list[Step]) -> float:
    """The loosest tolerance for each layer that keeps their sum within the budget."""
    amplification = worst_case(steps, tolerance=1.0, rounding=0.0)
    return max(5e-14, BUDGET / 2 / max(amplification, 2.0))


def grown(
    step: Step, rows: Tensor, columns: Tensor, error: Tensor, gap_in: Tensor, gap_out: Tensor
) -> Tensor:
    """The error of the activations' gap that follows from `error` in the pre-activations'."""
    moments = step.moments
    steepest = moments.steepness[rows].sqrt() * moments.steepness[columns].sqrt()
    secant = torch.where(gap_in > 0, gap_out / gap_in, torch.inf)
    return torch.minimum(steepest, secant) * error


def from_scales(turn: Tensor, step: Step, rows: Tensor, columns: Tensor, gap: Tensor) -> Tensor:
    """The error of a gap from errors in the two scales, which turn features at the rate `turn`.

    Unequal scales add to the squared distance, so equal ones feel this only at second order.
    """
    scale, rate = step.moments.scale, torch.maximum(turn[rows], turn[columns])
    wobble = rate * (step.scale_error[rows] + step.scale_error[columns])
    mismatch = rate * (scale[rows] - scale[columns]).abs()
    mismatch = (mismatch / torch.maximum(scale[rows], scale[columns])).nan_to_num()
    return wobble * (torch.minimum(mismatch, (2 * gap).sqrt()) + wobble)
