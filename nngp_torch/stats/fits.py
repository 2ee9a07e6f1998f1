"""Fits of an expansion in 1/N, each to some of the widths and to some order."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from .widths import Widths

_CLEAR_OF_NOISE = 3  # standard errors


@dataclass(frozen=True)
class Fit:
    """A fitted limit or exponent, for each of some entries."""

    value: np.ndarray  # [entries]
    noise: np.ndarray  # [widths, entries]: how far one standard error at each width moves it
    next_order: float  # how far the first neglected order is expected to move it
    next_order_noise: float  # the standard error of that

    @property
    def stderr(self) -> np.ndarray:
        return np.linalg.norm(self.noise, axis=0)


def _powers(widths: Widths, kept: np.ndarray, order: int) -> np.ndarray:
    """The terms [kept widths, order + 1] of the expansion, each 1 at the narrowest width."""
    small = (widths.values[kept][0] / widths.values[kept]) ** widths.power
    return np.vander(small, order + 1, increasing=True)


def fit_limit(
    widths: Widths, values: np.ndarray, errors: np.ndarray, kept: np.ndarray, order: int
) -> Fit:
    """The constant of y = a + b/N + …, for each column of `values` [widths, entries]."""
    # Estimated errors correlate with their estimates, so the weights follow only their trend.
    log_widths = np.log(widths.values[kept])
    trend = np.polyfit(log_widths, np.log(errors[kept].mean(1)), min(1, len(log_widths) - 1))
    weights = np.exp(-np.polyval(trend, log_widths))
    terms = _powers(widths, kept, order)
    to_coefficients = np.linalg.pinv(terms * weights[:, None]) * weights
    coefficients, to_limit = to_coefficients @ values[kept], to_coefficients[0]
    noise = np.zeros_like(errors)
    noise[kept] = to_limit[:, None] * errors[kept]
    # The next order is taken to be ε times the last one.
    response = abs(to_limit @ (terms[:, -1] * widths.expansion[kept]))
    last = np.abs(coefficients[-1])
    last_error = np.sqrt(to_coefficients[-1] ** 2 @ errors[kept] ** 2)
    return Fit(coefficients[0], noise, response * last.max(), response * last_error.max())


def fit_exponent(
    widths: Widths, values: np.ndarray, errors: np.ndarray, kept: np.ndarray, order: int
) -> Fit | None:
    """The p of log |y| = a + p log N + c/N + …; None if too few values stand clear of the noise.

    The residuals are those of y itself. Taking logs would have to drop the widths where noise
    makes y negative, and that would flatten the slope.
    """
    z = values[kept] / errors[kept]
    z *= np.sign(z.sum())
    clear = z > _CLEAR_OF_NOISE
    design = np.column_stack([np.log(widths.values[kept]), _powers(widths, kept, order)])
    if clear.sum() < design.shape[1]:
        return None
    log_errors = np.log(errors[kept] / errors[kept].max())
    logs = np.log(z[clear]) + log_errors[clear]
    start = np.linalg.lstsq(design[clear] * z[clear, None], logs * z[clear])[0]

    def model(parameters: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(design @ parameters - log_errors, 100))

    best = optimize.least_squares(
        lambda p: model(p) - z, start, lambda p: model(p)[:, None] * design, method="lm"
    )
    noise = np.zeros(len(values))
    influence = np.linalg.pinv(best.jac)
    noise[kept] = influence[0]
    response = abs(influence[0] @ (model(best.x) * design[:, -1] * widths.expansion[kept]))
    last, last_error = (abs(best.x[-1]), np.linalg.norm(influence[-1])) if order else (1.0, 0.0)
    return Fit(best.x[:1], noise[:, None], response * last, response * last_error)
