"""The readout, integrated out: Bayesian linear regression on the last layer's features."""

import math

import torch
from torch import Tensor

from ...primitives.streams import Stream


class Readout:
    """For features Φ [chains, P, m] with N(0, 1) weights, and targets y [P, outputs].

    It factors the smaller of ΦΦᵀ + noise and ΦᵀΦ + noise. Where that fails, its results are NaN.
    """

    def __init__(self, features: Tensor, y: Tensor, noise_var: float) -> None:
        self._features, self._y, self._noise = features, y, noise_var
        self._is_wide = features.shape[2] >= features.shape[1]
        gram = features @ features.mT if self._is_wide else features.mT @ features
        self._diagonal = gram.diagonal(dim1=1, dim2=2).add_(noise_var)
        self._factor, failed = torch.linalg.cholesky_ex(gram, upper=True)
        self._pivots = self._factor.diagonal(dim1=1, dim2=2)
        self._pivots.masked_fill_(failed[:, None] > 0, math.nan)
        self._dual, self._weights = self._fitted(y.T)

    def _whitened(self, rows: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self._factor, rows, upper=True, left=False)

    def _solved(self, rows: Tensor) -> Tensor:
        white = self._whitened(rows)
        return torch.linalg.solve_triangular(self._factor.mT, white, upper=False, left=False)

    def _fitted(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """For targets as rows [..., P]: those times (ΦΦᵀ + noise)⁻¹, and the readout's mean weights."""
        if self._is_wide:
            dual = self._solved(targets)
            return dual, dual @ self._features
        weights = self._solved(targets @ self._features)
        return (targets - weights @ self._features.mT) / self._noise, weights

    @property
    def least_pivot(self) -> Tensor:
        """[chains], as a share of its diagonal entry."""
        return (self._pivots.square() / self._diagonal).amin(1)

    def energy(self) -> Tensor:
        """−log evidence [chains], up to a constant."""
        misfit = self._weights.square().sum((1, 2)) + self._noise * self._dual.square().sum((1, 2))
        return misfit / 2 + self._y.shape[1] * self._pivots.log().sum(1)

    def slope(self) -> Tensor:
        """∂ energy / ∂Φ."""
        inverse = torch.cholesky_inverse(self._factor, upper=True)
        solved = inverse @ self._features if self._is_wide else self._features @ inverse
        return solved.baddbmm_(self._dual.mT, self._weights, beta=self._y.shape[1], alpha=-1)

    def predict(self, test: Tensor, covariance: bool) -> tuple[Tensor, Tensor, Tensor | None]:
        """From features [chains, T, m]: means [chains, T, outputs], variances and covariances."""
        mean = test @ self._weights.mT
        if self._is_wide:
            explained = self._whitened(test @ self._features.mT)
            variance = (test.square().sum(2) - explained.square().sum(2)).clamp(min=0)
            full = test @ test.mT - explained @ explained.mT if covariance else None
        else:
            spread = math.sqrt(self._noise) * self._whitened(test)
            variance = spread.square().sum(2)
            full = spread @ spread.mT if covariance else None
        return mean, variance, full

    def functions(self, test: Tensor, count: int, stream: Stream) -> Tensor:
        """Draws [chains, count, T, outputs]: a prior draw, less its own fit, added to the mean."""
        (_, points, size), rows = self._features.shape, count * self._y.shape[1]
        prior = stream.normals((rows, size), test.dtype)
        noise = math.sqrt(self._noise) * stream.normals((rows, points), test.dtype)
        deviations = prior - self._fitted(prior @ self._features.mT + noise)[1]
        weights = deviations.unflatten(1, (count, -1)) + self._weights[:, None]
        return (weights.flatten(1, 2) @ test.mT).unflatten(1, (count, -1)).mT
