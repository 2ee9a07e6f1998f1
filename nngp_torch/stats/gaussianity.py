"""Goodness-of-fit tests on independent samples: one neuron from each network."""

from dataclasses import dataclass

import scipy  # which loads `stats`, a third of a second, only if it is used
import torch
from scipy import special
from torch import Tensor

_LEAST_FOR_THE_LIMITING_LAW = 100  # samples, in a Kolmogorov-Smirnov test
_LEAST_IN_A_CELL = 30  # expected draws


@dataclass(frozen=True)
class Outcome:
    statistic: float
    p_value: float


def whitener(covariance: Tensor) -> Tensor:
    """W [P, rank] such that h W is standard normal if h ~ N(0, covariance)."""
    values, vectors = torch.linalg.eigh(covariance)
    kept = values > 1e-8 * values[-1]  # below this, stored samples hold only rounding
    return vectors[:, kept] / values[kept].sqrt()


def _kolmogorov_smirnov(probabilities: Tensor) -> Outcome:
    count, ordered = len(probabilities), probabilities.sort().values
    below = ordered - torch.arange(count, dtype=ordered.dtype) / count
    distance = max(float(below.max()), 1 / count - float(below.min()))
    if count < _LEAST_FOR_THE_LIMITING_LAW:
        return Outcome(distance, float(scipy.stats.kstwo.sf(distance, count)))
    # The limiting law with Stephens's correction for the sample size.
    return Outcome(
        distance, float(special.kolmogorov(distance * (count**0.5 + 0.12 + 0.11 / count**0.5)))
    )


def marginal_values(h: Tensor) -> Tensor:
    """One entry of each row of h [draws, P], going through the inputs in turn."""
    rows = torch.arange(len(h))
    return h[rows, rows % h.shape[1]]


def marginal_test(h: Tensor) -> Outcome:
    """Kolmogorov-Smirnov against N(0, 1), for h [draws, P] in units of its predicted deviation."""
    return _kolmogorov_smirnov(torch.special.ndtr(marginal_values(h)))


def mahalanobis_test(white: Tensor) -> Outcome:
    """Kolmogorov-Smirnov of the squared length of whitened rows against χ²."""
    half_rank = white.new_tensor(white.shape[1] / 2)
    return _kolmogorov_smirnov(torch.special.gammainc(half_rank, white.square().sum(1) / 2))


def chi_square_test(observed: Tensor, expected: Tensor, count: int) -> Outcome:
    """Pearson's test of shares in cells. Those that expect few draws join the least of the others."""
    order = expected.argsort()
    pooled = int((expected * count < _LEAST_IN_A_CELL).sum()) + 1
    seen, due = (
        count * torch.cat([t[order[:pooled]].sum()[None], t[order[pooled:]]])
        for t in (observed, expected)
    )
    statistic = float(((seen - due).square() / due).sum())
    return Outcome(
        statistic, float(special.chdtrc(len(due) - 1, statistic)) if len(due) > 1 else 1.0
    )
