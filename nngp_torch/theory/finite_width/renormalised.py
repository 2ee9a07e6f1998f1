"""Kernel renormalisation at fixed P/N (Li and Sompolinsky 2021; Pacelli et al. 2023).

The posterior is taken for a Gaussian process with kernel Q₁⋯Q_L Σ, where the Q minimise
Σ_ℓ (n_ℓ / 2)(Q_ℓ − log Q_ℓ) − log evidence. That is the leading order for a linear network without
biases, and an approximation for others.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_GRID = np.linspace(-30, 30, 1201)  # of log Q in the narrowest layer


def renormalisation(
    covariance: Tensor, y: Tensor, noise_var: float, widths: Sequence[int]
) -> float:
    """Q₁⋯Q_L, for the limit's readout covariance [P, P], targets [P], noise_var > 0 and n_1 … n_L."""
    from scipy.optimize import minimize_scalar  # slow to import

    values, vectors = torch.linalg.eigh(covariance.detach().cpu())
    spectrum, squares = values.clamp(min=0).numpy(), (vectors.T @ y.cpu()).square().numpy()
    n = np.array(widths, float)
    shares = n.min() / n

    def log_factors(narrowest: float) -> np.ndarray:
        """At a stationary point n_ℓ (Q_ℓ − 1) is the same in all layers, which leaves one unknown."""
        return np.log(1 - shares + shares * np.exp(narrowest))

    def action(narrowest: float) -> float:
        logs = log_factors(narrowest)
        with np.errstate(over="ignore", invalid="ignore"):
            variances = np.exp(logs.sum()) * spectrum + noise_var
            total = n @ (np.expm1(logs) - logs) + (squares / variances + np.log(variances)).sum()
        return float(np.nan_to_num(total / 2, nan=np.inf))

    # The action may have two minima: one that fits the targets, and one that calls them noise.
    best, spacing = min(_GRID, key=action), _GRID[1] - _GRID[0]
    found = minimize_scalar(
        action, bounds=(best - spacing, best + spacing), options={"xatol": 1e-10}
    )
    return float(np.exp(log_factors(found.x).sum()))
