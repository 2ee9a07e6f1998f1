"""Conditioning a Gaussian process on targets, and knowing when rounding decides the answer.

Every mean here is kᵀ g(K) y, for the training kernel K [..., P, P], the test inputs' columns
k [..., P, T] and targets y [P, outputs]. The posterior has g(λ) = 1 / λ, and gradient flow has
g(λ) = (1 − exp(−λ τ)) / λ. For both, a change δ of K moves the mean by about (g k)ᵀ δ (g y) at most.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ..gaussian.adaptive_quadrature import EPS
from .results import Posterior, with_variances

TOLERANCE = 1e-4  # of the mean, as a share of the largest target
_SAFE_PIVOT = 1e-10  # below this share of its diagonal entry, a Cholesky pivot may be rounding
_FITTED = 1e-7  # the share of the targets that may go unexplained, as if they were float32

# Whether so many of a training kernel's eigenvalues are exactly zero. Called only if some may be.
Nullity = Callable[[int], bool]


def largest_entry(kernel: Tensor) -> Tensor:
    """The largest entry, [..., 1]."""
    return kernel.detach().diagonal(dim1=-2, dim2=-1).amax(-1, keepdim=True)


def _lengths(columns: Tensor) -> Tensor:
    return torch.linalg.vector_norm(columns.detach(), dim=-2)


def is_tolerable(error: Tensor, y: Tensor) -> bool:
    """For an error [..., T, outputs] of the mean."""
    return bool((error <= TOLERANCE * y.abs().amax(-2)).all())


class Spectrum:
    """A kernel's eigenvalues and eigenvectors. The `null` ones, below `floor`, can't be told from 0.

    `rounding` is the error of its entries as a share of the largest: one for all, or one for each.
    """

    def __init__(self, kernel: Tensor, rounding: float | Tensor) -> None:
        self.values, self.vectors = torch.linalg.eigh(kernel)
        # The decomposition's own error counts as if it were the entries'.
        own = EPS * self.values.detach()[..., -1:] / math.sqrt(kernel.shape[-1])
        errors = rounding * largest_entry(kernel)[..., None] + own[..., None]
        self.errors = errors.expand_as(kernel)
        self.floor = 4 * _lengths(self.errors).amax(-1, keepdim=True)
        self.null = self.values <= self.floor

    def null_lengths(self, columns: Tensor) -> Tensor:
        return _lengths((self.vectors.mT @ columns) * self.null[..., None])

    def null_is_exact(self, nullity: Nullity | None) -> bool:
        """Whether leaving the null directions out loses nothing. A tiny eigenvalue may matter."""
        count = int(self.null.sum(-1).max())
        return count == 0 or (nullity is not None and nullity(count))


def _singular(why: str) -> AccuracyError:
    return AccuracyError(
        f"noise_var is too small: the training kernel is singular, {why}; raise it"
    )


class Conditioned:
    """A Gaussian process given targets y [P, outputs], with its covariance [..., P, P] factored once.

    It refuses what a relative error of `rounding` in the covariances would decide. With None it
    refuses nothing, and fits a singular kernel by least squares.
    """

    def __init__(
        self,
        train: Tensor,
        y: Tensor,
        noise: float | Tensor,
        rounding: float | None,
        nullity: Nullity | None = None,
    ) -> None:
        covariance = train.clone()
        covariance.diagonal(dim1=-2, dim2=-1).add_(noise)
        self._y, self._noise, self.is_singular = y, noise, False
        self._basis: Tensor | None = None
        self._factor, failed = torch.linalg.cholesky_ex(covariance)
        pivots, diagonal = (each.diagonal(dim1=-2, dim2=-1) for each in (self._factor, covariance))
        size = largest_entry(covariance)
        unexplained = torch.zeros_like(size)
        if not failed.any() and (pivots.square() > _SAFE_PIVOT * diagonal).all():
            log_normaliser = (2 * pivots.log() + math.log(2 * math.pi)).sum(-1)
        else:
            spectrum = Spectrum(covariance.detach(), rounding or EPS)
            if rounding is not None:
                unexplained = spectrum.null_lengths(y)
                if (unexplained > _FITTED * _lengths(y)).any():
                    raise _singular("and no function of this network fits y_train exactly")
                if not spectrum.null_is_exact(nullity):
                    raise _singular("to rounding, in directions that the predictions may need")
            log_normaliser = self._factor_without_null_directions(covariance, spectrum)
        self._targets = self._whitened(y.expand(*train.shape[:-2], -1, -1))
        self.log_evidence = (
            -(self._targets.square().sum((-2, -1)) + y.shape[-1] * log_normaliser) / 2
        )
        self.weights = self._solved(self._targets)  # (K + noise)⁻¹ y, without derivatives
        self._error = None  # of a mean, for each unit of length of its test input's weights
        if rounding is not None:
            self._error = (rounding * size * _lengths(self.weights) + unexplained)[..., None, :]

    def _factor_without_null_directions(self, covariance: Tensor, spectrum: Spectrum) -> Tensor:
        """Returns log det 2πK. The basis is constant: eigenvectors have no stable derivative."""
        self.is_singular = bool(spectrum.null.any())
        values = torch.where(spectrum.null, 1.0, spectrum.values)
        self._basis = basis = spectrum.vectors * (values.rsqrt() * ~spectrum.null)[..., None, :]
        self._factor = torch.linalg.cholesky(
            basis.mT @ covariance @ basis + torch.diag_embed(spectrum.null)
        )
        log_variances = 2 * self._factor.diagonal(dim1=-2, dim2=-1).log() + values.log()
        return ((log_variances + math.log(2 * math.pi)) * ~spectrum.null).sum(-1)

    def _whitened(self, columns: Tensor) -> Tensor:
        columns = columns if self._basis is None else self._basis.mT @ columns
        return torch.linalg.solve_triangular(self._factor, columns, upper=False)

    def _solved(self, white: Tensor) -> Tensor:
        solved = torch.linalg.solve_triangular(self._factor.detach().mT, white.detach(), upper=True)
        return solved if self._basis is None else self._basis @ solved

    def precision(self) -> Tensor:
        """(K + noise)⁻¹ [..., P, P]."""
        inverse = torch.cholesky_inverse(self._factor)
        return inverse if self._basis is None else self._basis @ inverse @ self._basis.mT

    def _is_surely_accurate(self, prior: Tensor) -> bool:
        """No test input's weights are longer than √(prior / noise), which usually saves solving."""
        longest = (prior.detach() / self._noise).sqrt()
        return self._error is None or is_tolerable(self._error * longest[..., None], self._y)

    def mean(self, cross: Tensor, prior: Tensor) -> Tensor:
        """That of `at`, without derivatives, and usually at a cost of only P for each input."""
        if self._is_surely_accurate(prior):
            return cross.detach().mT @ self.weights
        return self.at(cross, prior).mean.detach()

    def at(self, cross: Tensor, prior: Tensor, among_tests: Tensor | None = None) -> Posterior:
        """From covariances [..., P, T] and variances [..., T]; the means are [..., T, outputs].

        With the prior covariance `among_tests` [..., T, T], it has the posterior's too.
        """
        tests = self._whitened(cross)
        if self._error is not None and not self._is_surely_accurate(prior):
            error = self._error * _lengths(self._solved(tests))[..., None]
            if not is_tolerable(error, self._y):
                raise _singular("or so nearly that rounding would decide the predictions")
        variance, covariance = (prior - tests.square().sum(-2)).clamp(min=0), None
        if among_tests is not None:
            covariance = with_variances(among_tests - tests.mT @ tests, variance)
        return Posterior(
            tests.mT @ self._targets, variance, self.log_evidence, covariance=covariance
        )


def condition(
    train: Tensor,
    cross: Tensor,
    prior: Tensor,
    y: Tensor,
    noise: float | Tensor,
    rounding: float | None,
    nullity: Nullity | None = None,
) -> Posterior:
    """`Conditioned` at one set of test inputs."""
    return Conditioned(train, y, noise, rounding, nullity).at(cross, prior)
