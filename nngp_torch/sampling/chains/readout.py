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
        factor, failed = torch.linalg.cholesky_ex(gram)
        self._pivots = factor.diagonal(dim1=1, dim2=2)
        self._pivots.masked_fill_(failed[:, None] > 0, math.nan)
        identity = torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)
        self._whitening = torch.linalg.solve_triangular(factor, identity, upper=False)
        self._dual, self._weights = self._fitted(y)

    def _fitted(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """(ΦΦᵀ + noise)⁻¹ targets, and the posterior mean of the readout's weights."""
        if self._is_wide:
            dual = self._whitening.mT @ (self._whitening @ targets)
            return dual, self._features.mT @ dual
        weights = self._whitening.mT @ (self._whitening @ (self._features.mT @ targets))
        return (targets - self._features @ weights) / self._noise, weights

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
        inverse = self._whitening.mT @ self._whitening
        solved = inverse @ self._features if self._is_wide else self._features @ inverse
        return solved.baddbmm_(self._dual, self._weights.mT, beta=self._y.shape[1], alpha=-1)

    def predict(self, test: Tensor, covariance: bool) -> tuple[Tensor, Tensor, Tensor | None]:
        """From features [chains, T, m]: means [chains, T, outputs], variances and covariances."""
        mean = test @ self._weights
        if self._is_wide:
            explained = test @ self._features.mT @ self._whitening.mT
            variance = (test.square().sum(2) - explained.square().sum(2)).clamp(min=0)
            full = test @ test.mT - explained @ explained.mT if covariance else None
        else:
            spread = math.sqrt(self._noise) * test @ self._whitening.mT
            variance = spread.square().sum(2)
            full = spread @ spread.mT if covariance else None
        return mean, variance, full

    def functions(self, test: Tensor, count: int, stream: Stream) -> Tensor:
        """Draws [chains, count, T, outputs]: a prior draw, less its own fit, added to the mean."""
        (_, points, size), columns = self._features.shape, count * self._y.shape[1]
        prior = stream.normals((size, columns), test.dtype)
        noise = math.sqrt(self._noise) * stream.normals((points, columns), test.dtype)
        deviations = test @ (prior - self._fitted(self._features @ prior + noise)[1])
        return (
            deviations.unflatten(2, (count, -1)).transpose(1, 2) + (test @ self._weights)[:, None]
        )
