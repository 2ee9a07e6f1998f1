"""HSIC, a test that sees any dependence, in time linear in the number of draws."""

import math
from functools import cache

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor

from .gaussianity import Outcome

_FREQUENCIES = 12
_RADIAL_WAVES = 4


@cache
def _frequencies(rank: int) -> Tensor:
    """Fixed draws for Gaussian kernels of several bandwidths."""
    directions = np.random.default_rng(rank).standard_normal((rank, _FREQUENCIES))
    return torch.from_numpy(directions * np.geomspace(0.5, 2.5, _FREQUENCIES) / math.sqrt(rank))


def kernel_features(white: Tensor) -> Tensor:
    """Centred features of a kernel on the rows of `white`.

    It adds a Gaussian kernel, by random Fourier features, to one on the rank of a row's length:
    neurons of a wide network depend on each other mostly through their size.
    """
    phases = white @ _frequencies(white.shape[1])
    lengths = white.square().sum(1)
    ranks = torch.searchsorted(lengths.sort().values, lengths).double() / len(white)
    waves = torch.arange(1, _RADIAL_WAVES + 1, dtype=white.dtype)
    radial = 3 * torch.cos(math.pi * ranks[:, None] * waves) / waves
    features = torch.cat([phases.cos(), phases.sin(), radial], 1)
    return features - features.mean(0)


def hsic_test(first: Tensor, second: Tensor) -> Outcome:
    """draws × HSIC of two sets of `kernel_features`, against its limiting law under independence."""
    count = len(first)
    statistic = float((first.T @ second).square().sum()) / count
    left, right = (torch.linalg.eigvalsh(f.T @ f / count).clamp(min=0) for f in (first, second))
    return Outcome(
        statistic, weighted_chi2_tail(torch.outer(left, right).numpy().ravel(), statistic)
    )


def weighted_chi2_tail(weights: np.ndarray, value: float) -> float:
    """Pr(Σ weights · χ²₁ > value), by the saddle-point formula of Barndorff-Nielsen."""
    if weights.max() < 1e-20 or value < 1e-6 * weights.max():
        return 1.0
    weights, value = weights / weights.max(), value / weights.max()
    tilt = optimize.brentq(
        lambda t: (weights / (1 - 2 * t * weights)).sum() - value,
        -len(weights) / value,
        0.5 - 0.25 / value,
    )
    if abs(tilt) < 1e-4:  # at the mean the formula is 0/0, and this is its limit
        return float(special.ndtr(-8 * (weights**3).sum() / 6 / (2 * (weights**2).sum()) ** 1.5))
    shrunk = 1 - 2 * tilt * weights
    root = math.copysign(math.sqrt(2 * tilt * value + np.log(shrunk).sum()), tilt)
    score = tilt * math.sqrt(2 * ((weights / shrunk) ** 2).sum())
    return float(special.ndtr(-root - math.log(score / root) / root))
