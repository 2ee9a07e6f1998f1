"""Fits over a ladder of widths."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from .verdicts import Z95

_CLEAR_OF_NOISE = 3  # standard errors


@dataclass(frozen=True)
class PowerFit:
    exponent: float
    stderr: float
    remainder: float  # how far the first neglected order could move the exponent

    def row(self, quantity: str, layer: int, expected: float) -> dict[str, str | float]:
        """A row of `scaling.csv`; low and high bound the 95% interval."""
        return {
            "quantity": quantity,
            "layer": layer,
            "exponent": self.exponent,
            "stderr": self.stderr,
            "expected": expected,
            "low": self.exponent - Z95 * self.stderr,
            "high": self.exponent + Z95 * self.stderr,
        }


def fit_power(widths: np.ndarray, values: np.ndarray, errors: np.ndarray) -> PowerFit | None:
    """Fit log |y| = a + p log N + c/N; None unless three widths stand clear of the noise.

    The residuals are those of y itself. Taking logs would have to drop the widths where noise
    makes y negative, and that would flatten the slope.
    """
    if len(widths) < 3 or not (errors > 0).all():
        return None
    z = values / errors
    z = z * np.sign(z.sum())
    clear = z > _CLEAR_OF_NOISE
    if clear.sum() < 3:
        return None
    design = np.column_stack(
        [np.ones(len(z)), np.log(widths / widths.min()), widths.min() / widths]
    )
    log_errors = np.log(errors / errors.max())
    weighted = design[clear] * z[clear, None]
    start = np.linalg.lstsq(weighted, (np.log(z[clear]) + log_errors[clear]) * z[clear])[0]

    def model(parameters: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(design @ parameters - log_errors, 300))

    best = optimize.least_squares(
        lambda p: model(p) - z, start, lambda p: model(p)[:, None] * design, method="lm"
    )
    influence = np.linalg.pinv(best.jac)[1]
    stderr, spare, misfit = float(np.linalg.norm(influence)), len(z) - 3, 2 * best.cost
    if spare and special.chdtrc(spare, misfit) < 0.01:
        stderr *= (misfit / spare) ** 0.5
    remainder = abs(influence @ (model(best.x) * (best.x[2] * design[:, 2]) ** 2))
    return PowerFit(float(best.x[1]), stderr, float(remainder))


@dataclass(frozen=True)
class Extrapolation:
    value: np.ndarray
    stderr: np.ndarray
    remainder: float  # how far a 1/N² term could move the value


def extrapolate(
    widths: np.ndarray, values: np.ndarray, errors: np.ndarray, smallness: np.ndarray
) -> Extrapolation:
    """The intercept of y = a + b/N, for each column of `values` [widths, entries].

    `smallness` is the expansion parameter at each width: the size of each order beside the last.
    The weights are fixed in advance, since estimated errors correlate with the estimates.
    """
    root_weights = np.sqrt(widths / widths.max())
    design = np.column_stack([np.ones(len(widths)), widths.min() / widths])
    to_intercept, to_slope = np.linalg.pinv(design * root_weights[:, None]) * root_weights
    first_order = np.abs((to_slope[:, None] * values).sum(0)).max() * design[:, 1]
    return Extrapolation(
        (to_intercept[:, None] * values).sum(0),
        np.linalg.norm(to_intercept[:, None] * errors, axis=0),
        float(np.abs(to_intercept) @ (first_order * np.minimum(1, 2 * smallness))),
    )
