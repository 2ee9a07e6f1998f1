"""Gradient flow df/dτ = kᵀ (y − f_train) of a network that is linear in its parameters.

After a duration τ it predicts f₀ + kᵀ g(Θ) (y − f₀_train), where f₀ is the network at the start.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from ...arguments import AccuracyError
from ..gaussian.adaptive_quadrature import EPS
from .conditioning import TOLERANCE, Nullity, Spectrum, is_tolerable, largest_entry
from .results import Prediction, square_root, with_variances

_MARGIN = 2  # between an estimated error and the tolerance
_STARTS = 8  # random f₀, on which the accuracy of the variance is tested


def _too_long() -> AccuracyError:
    return AccuracyError(
        "time is too long: the NTK is so nearly singular that rounding would decide the "
        "predictions; use an earlier time, or a larger ridge"
    )


class Flow:
    """For the NTK `train` [P, P] and `cross` [P, T].

    `rounding` [P, P + T] holds their errors, as shares of train's largest entry.
    """

    def __init__(
        self, train: Tensor, cross: Tensor, ridge: float, rounding: Tensor, nullity: Nullity
    ) -> None:
        self._spectrum = spectrum = Spectrum(train, rounding[:, : len(train)])
        self._ridge, self._tests = ridge, spectrum.vectors.mT @ cross
        least = EPS * spectrum.floor + torch.finfo(train.dtype).tiny
        self._rates = spectrum.values.clamp(min=least) + ridge
        self._train_variances = spectrum.errors.square()
        self._cross_variances = (rounding[:, len(train) :] * largest_entry(train)).square()
        self._null_is_exact = cache(lambda: spectrum.null_is_exact(nullity))

    def _error(self, left: Tensor, right: Tensor) -> Tensor:
        """Of leftᵀ δ right and of δkᵀ right, for independent errors and columns in the eigenbasis."""
        left, right = ((self._spectrum.vectors @ each).square() for each in (left, right))
        return (left.mT @ (self._train_variances @ right) + self._cross_variances.mT @ right).sqrt()

    def _weights(self, duration: Tensor, y: Tensor) -> Tensor:
        """g(Θ) k [P, T] in the eigenbasis, if it is accurate enough for the targets y."""
        spectrum, tests = self._spectrum, self._tests
        null, targets = spectrum.null[:, None], spectrum.vectors.mT @ y
        gains = (-torch.expm1(-duration * self._rates) / self._rates)[:, None]
        # Until 1 / floor, a null direction learns in proportion to the time, whatever its eigenvalue.
        known = duration * spectrum.floor < 1 or self._ridge > spectrum.floor or not null.any()
        if known and is_tolerable(_MARGIN * self._error(gains * tests, gains * targets), y):
            return gains * tests
        if null.any():
            gains = gains * ~null
            # Rounding also turns the eigenvectors, which lets in some of what is never learnt.
            leak = self._error(gains.square() * tests, null * targets)
            total = self._error(gains * tests, gains * targets) + leak
            if is_tolerable(_MARGIN * total, y) and self._null_is_exact():
                return gains * tests
        raise _too_long()

    def means(self, durations: Tensor, y: Tensor) -> Tensor:
        """[durations, T, outputs], for targets [P, outputs]."""
        targets = self._spectrum.vectors.mT @ y
        return torch.stack([self._weights(duration, y).mT @ targets for duration in durations])

    def ensemble(
        self,
        durations: Tensor,
        y: Tensor,
        rounding: float,
        train: Tensor,
        cross: Tensor,
        prior: Tensor,
        among_tests: Tensor | None,
    ) -> Prediction:
        """Over f₀, whose covariances are [P, P], [P, T], [T] and [T, T], good to `rounding`."""
        normals = np.random.default_rng(0).standard_normal((len(train), _STARTS))
        starts = square_root(train.detach()) @ train.new_tensor(normals)
        means, variances, covariances = [], [], []
        for duration in durations:
            weights = self._spectrum.vectors @ self._weights(duration, torch.cat([y, starts], 1))
            if _MARGIN * rounding * weights.square().sum(0).max() > TOLERANCE:
                raise _too_long()
            change = train @ weights - 2 * cross
            means.append(weights.mT @ y)
            variances.append((prior + (weights * change).sum(0)).clamp(min=0))
            if among_tests is not None:
                covariances.append(with_variances(among_tests + weights.mT @ change, variances[-1]))
        covariance = torch.stack(covariances) if covariances else None
        return Prediction(torch.stack(means), torch.stack(variances), covariance=covariance)
