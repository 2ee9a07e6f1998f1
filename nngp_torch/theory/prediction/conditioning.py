"""Conditioning a Gaussian process on targets, and knowing when rounding decides the answer.

Every mean here is kᵀ g(K) y, for the training kernel K [..., P, P], the test inputs' columns
k [..., P, T] and targets y [P, outputs]. The posterior has g(λ) = 1 / λ, and gradient flow has
g(λ) = (1 − exp(−λ τ)) / λ. For both, a change δ of K moves the mean by about (g k)ᵀ δ (g y) at most.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ..gaussian.adaptive_quadrature import EPS

TOLERANCE = 1e-4  # of the mean, as a share of the largest target
_MARGIN = 2  # between an estimated error and the tolerance
_SAFE_PIVOT = 1e-10  # below this share of its diagonal entry, a Cholesky pivot may be rounding
_FITTED = 1e-7  # the share of the targets that may go unexplained, as if they were float32

# Whether so many of a training kernel's eigenvalues are exactly zero. Called only if some may be.
Nullity = Callable[[int], bool]


@dataclass(frozen=True)
class Posterior:
    mean: Tensor  # [test] or [test, outputs], like the targets
    variance: Tensor  # [test], without noise, shared by all outputs
    log_evidence: Tensor  # summed over outputs


def with_zero_added(fit: Posterior, zero: Tensor) -> Posterior:
    return Posterior(fit.mean + zero, fit.variance + zero, fit.log_evidence + zero)


def _size(kernel: Tensor) -> Tensor:
    """The largest entry, [..., 1]."""
    return kernel.detach().diagonal(dim1=-2, dim2=-1).amax(-1, keepdim=True)


def _lengths(columns: Tensor) -> Tensor:
    return torch.linalg.vector_norm(columns.detach(), dim=-2)


def _tolerable(error: Tensor, y: Tensor) -> bool:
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
        self.errors = (rounding * _size(kernel)[..., None] + own[..., None]).expand_as(kernel)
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


def condition(
    train: Tensor,
    cross: Tensor,
    prior: Tensor,
    y: Tensor,
    noise: float | Tensor,
    rounding: float | None,
    nullity: Nullity | None = None,
    if_singular: Callable[[], Tensor] | None = None,
) -> Posterior:
    """The posterior from covariances [..., P, P], [..., P, T] and [..., T], with means [..., T, outputs].

    It refuses what a relative error of `rounding` in the covariances would decide. With None it
    refuses nothing, and fits a singular kernel by least squares. `if_singular` makes a zero that is
    added to a singular kernel's results, to refuse the derivatives that they lack.
    """
    covariance = train.clone()
    covariance.diagonal(dim1=-2, dim2=-1).add_(noise)
    size, outputs = _size(covariance), y.shape[-1]
    both = torch.cat([y.expand(*train.shape[:-2], -1, -1), cross], -1)
    factor, failed = torch.linalg.cholesky_ex(covariance)
    pivots, diagonal = (each.diagonal(dim1=-2, dim2=-1) for each in (factor, covariance))
    basis, unexplained, is_singular = None, torch.zeros_like(size), False
    if not failed.any() and (pivots.square() > _SAFE_PIVOT * diagonal).all():
        log_normaliser = (2 * pivots.log() + math.log(2 * math.pi)).sum(-1)
    else:
        spectrum = Spectrum(covariance.detach(), rounding or EPS)
        is_singular = bool(spectrum.null.any())
        if rounding is not None:
            unexplained = spectrum.null_lengths(y)
            if (unexplained > _FITTED * _lengths(y)).any():
                raise _singular("and no function of this network fits y_train exactly")
            if not spectrum.null_is_exact(nullity):
                raise _singular("to rounding, in directions that the predictions may need")
        # Work in a constant basis of the other directions: eigenvectors have no stable derivative.
        values = torch.where(spectrum.null, 1.0, spectrum.values)
        basis = spectrum.vectors * (values.rsqrt() * ~spectrum.null)[..., None, :]
        factor = torch.linalg.cholesky(
            basis.mT @ covariance @ basis + torch.diag_embed(spectrum.null)
        )
        both, pivots = basis.mT @ both, factor.diagonal(dim1=-2, dim2=-1)
        log_variances = 2 * pivots.log() + values.log()
        log_normaliser = ((log_variances + math.log(2 * math.pi)) * ~spectrum.null).sum(-1)
    white = torch.linalg.solve_triangular(factor, both, upper=False)
    targets, tests = white[..., :outputs], white[..., outputs:]

    def weights(part: Tensor) -> Tensor:
        solved = torch.linalg.solve_triangular(factor.detach().mT, part.detach(), upper=True)
        return solved if basis is None else basis @ solved

    if rounding is not None:
        error = rounding * size * _lengths(weights(targets)) + unexplained
        error = error[..., None, :]
        # No test input's weights are longer than √(prior / noise), which usually saves solving.
        longest = (prior.detach() / noise).sqrt()
        surely_tolerable = _tolerable(error * longest[..., None], y)
        if not surely_tolerable and not _tolerable(error * _lengths(weights(tests))[..., None], y):
            raise _singular("or so nearly that rounding would decide the predictions")
    fit = Posterior(
        tests.mT @ targets,
        (prior - tests.square().sum(-2)).clamp(min=0),
        -(targets.square().sum((-2, -1)) + outputs * log_normaliser) / 2,
    )
    return with_zero_added(fit, if_singular()) if is_singular and if_singular else fit


def flow(
    train: Tensor, cross: Tensor, y: Tensor, durations: Tensor, rounding: Tensor, nullity: Nullity
) -> Tensor:
    """The means [durations, T, outputs] of df/dτ = kᵀ (y − f_train) from f = 0, for one kernel.

    `rounding` [P, P + T] holds the errors of `train` and `cross`, as shares of train's largest entry.
    """
    spectrum = Spectrum(train, rounding[:, : len(train)])
    vectors, null = spectrum.vectors, spectrum.null[:, None]
    tests, targets = vectors.mT @ cross, vectors.mT @ y
    values = spectrum.values.clamp(min=EPS * spectrum.floor + torch.finfo(train.dtype).tiny)
    train_variances = spectrum.errors.square()
    cross_variances = (rounding[:, len(train) :] * _size(train)).square()
    null_is_exact = cache(lambda: spectrum.null_is_exact(nullity))

    def error(left: Tensor, right: Tensor) -> Tensor:
        """Of leftᵀ δ right and of δkᵀ right, for independent errors and columns in the eigenbasis."""
        left, right = (vectors @ left).square(), (vectors @ right).square()
        return (left.mT @ (train_variances @ right) + cross_variances.mT @ right).sqrt()

    def mean_after(duration: Tensor) -> Tensor:
        gains = (-torch.expm1(-duration * values) / values)[:, None]
        # Until 1 / floor, a null direction learns in proportion to the time, whatever its eigenvalue.
        known = duration * spectrum.floor < 1 or not null.any()
        if known and _tolerable(_MARGIN * error(gains * tests, gains * targets), y):
            return tests.mT @ (gains * targets)
        if null.any():
            gains = gains * ~null
            # Rounding also turns the eigenvectors, which lets in some of what is never learnt.
            leak = error(gains.square() * tests, null * targets)
            total = error(gains * tests, gains * targets) + leak
            if _tolerable(_MARGIN * total, y) and null_is_exact():
                return tests.mT @ (gains * targets)
        raise AccuracyError(
            "time is too long: the NTK is so nearly singular that rounding would decide the "
            "predictions; use an earlier time"
        )

    return torch.stack([mean_after(duration) for duration in durations])
