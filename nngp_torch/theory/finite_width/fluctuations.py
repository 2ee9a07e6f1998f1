"""Cov(φφᵀ) of a single neuron, which is the noise that each layer adds to the kernel."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from ...networks.closed_forms import two_slopes_quartics
from ..gaussian.series import Expansion, expect_product
from .linearisation import Linearisation

REPLICATES = 16
_POINTS, _POINTS_AT_ONCE = 2**15, 2**12
_TOLERANCE = 1e-12


@dataclass(frozen=True)
class PairCovariances:
    """The part of a random symmetric matrix's covariance that involves at most two inputs."""

    diagonal: Tensor  # the variance of each entry μμ, [P]
    triples: Tensor  # the covariance of the entries (μμ, μν, νν), [pairs, 3, 3]


@dataclass(frozen=True)
class _Quartics:
    uuuu: Tensor  # E[φ⁴] of each input
    uuuv: Tensor  # E[φ_μ³ φ_ν] of each pair
    uuvv: Tensor
    uvvv: Tensor


def _quartics(pairs: Linearisation) -> _Quartics:
    activation, scale = pairs.moments.activation, pairs.moments.scale
    u, v = pairs.rows, pairs.columns
    if activation.degree == 1:
        b, a = activation.unit_values
        lopsided, even = two_slopes_quartics(a, b, pairs.rho)
        su, sv = scale[u], scale[v]
        mixed = lopsided * su**3 * sv, even * (su * sv).square(), lopsided * su * sv**3
        return _Quartics(1.5 * (a**4 + b**4) * scale**4, *mixed)
    square = Expansion(activation.power(2), scale)
    if not len(u):
        none = scale.new_zeros(0)
        return _Quartics(square.norm.square(), none, none, none)
    phi, cube = Expansion(activation, scale), Expansion(activation.power(3), scale)
    factors = (cube, phi), (square, square), (phi, cube)
    products = (expect_product(f, g, pairs.rho, u, v, _TOLERANCE) for f, g in factors)
    return _Quartics(square.norm.square(), *products)


def pair_noise(pairs: Linearisation, kernel: Tensor) -> PairCovariances:
    """Of φφᵀ, whose mean is `kernel`."""
    quartics = _quartics(pairs)
    fourth, uuuv, uuvv, uvvv = quartics.uuuu, quartics.uuuv, quartics.uuvv, quartics.uvvv
    entries = [fourth[pairs.rows], uuuv, uuvv, uuuv, uuvv, uvvv, uuvv, uvvv, fourth[pairs.columns]]
    mean = pairs.triples(kernel)
    covariance = torch.stack(entries, 1).view(-1, 3, 3) - mean[:, None] * mean[..., None]
    return PairCovariances((fourth - kernel.diagonal().square()).clamp(min=0), covariance)


def places_in_triangle(points: int) -> Tensor:
    """Where each entry [P, P] of a symmetric matrix stands in the list of those with μ ≤ ν."""
    u, v = torch.triu_indices(points, points)
    place = torch.zeros(points, points, dtype=torch.long)
    place[u, v] = place[v, u] = torch.arange(len(u))
    return place


def square_root_factor(covariance: Tensor) -> Tensor:
    """F with F Fᵀ = covariance, which may be singular. Its columns rise in length."""
    values, vectors = torch.linalg.eigh(covariance)
    return vectors * values.clamp(min=0).sqrt()


@cache
def _normals(dimension: int, replicate: int) -> Tensor:
    sobol = torch.quasirandom.SobolEngine(dimension, scramble=True, seed=replicate)
    half_cell = 2.0**-31  # of Sobol's grid of 30 bits, so that no point is 0
    return torch.special.ndtri(sobol.draw(_POINTS, dtype=torch.float64) + half_cell).float()


def full_noise(pairs: Linearisation, kernel: Tensor, exact: PairCovariances | None) -> Tensor:
    """Independent estimates [REPLICATES, P, P, P, P] of Cov(φφᵀ), by scrambled Sobol points.

    Entries of at most two distinct inputs are taken from `exact`, the result of `pair_noise`. Without
    it each estimate is a true covariance, which vanishes in just the directions where the real one does.
    """
    points, moments = len(kernel), pairs.moments
    (u, v), place = torch.triu_indices(points, points), places_in_triangle(points)
    estimates = kernel.new_zeros(REPLICATES, len(u), len(u))
    if points > 2 or exact is None:
        # Sobol's first coordinates are its best, so they get the largest eigenvalues.
        correlations = pairs.matrix(torch.ones_like(moments.scale), pairs.rho)
        factor = square_root_factor(correlations).flip(1) * moments.scale[:, None]
        for replicate, estimate in enumerate(estimates):
            for z in _normals(points, replicate).split(_POINTS_AT_ONCE):
                phi = moments.activation(factor @ z.double().T)
                deviations = phi[u] * phi[v] - kernel[u, v, None]
                estimate.addmm_(deviations, deviations.T, alpha=1 / _POINTS)
    if exact is not None:
        triple, own = pairs.triples(place), place.diagonal()
        estimates[:, triple[:, :, None], triple[:, None]] = exact.triples
        estimates[:, own, own] = exact.diagonal
    return estimates[:, place[:, :, None, None], place]
