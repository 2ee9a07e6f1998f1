"""Cov(φφᵀ) of a single neuron, which is the noise that each layer adds to the kernel."""

from functools import cache

import torch
from torch import Tensor

from ...networks.closed_forms import two_slopes_quartics
from ..gaussian.series import Expansion, expect_product
from ..limit.diagonal import Step
from .linearisation import Linearisation

REPLICATES = 16
_POINTS = 2**15
_TOLERANCE = 1e-12


def _quartics(step: Step, pairs: Linearisation) -> tuple[Tensor, ...]:
    """E[φ⁴] of each input; and E[φ_μ³ φ_ν], E[φ_μ² φ_ν²] and E[φ_μ φ_ν³] of each pair."""
    activation, scale, u, v = step.moments.activation, step.moments.scale, pairs.rows, pairs.columns
    if activation.degree == 1:
        a, b = activation(scale.new_tensor([1, -1])).tolist()
        lopsided, even = two_slopes_quartics(a, b, pairs.rho)
        su, sv = scale[u], scale[v]
        mixed = lopsided * su**3 * sv, even * (su * sv).square(), lopsided * su * sv**3
        return 1.5 * (a**4 + b**4) * scale**4, *mixed
    square = Expansion(activation.power(2), scale)
    if not len(u):
        return square.norm.square(), pairs.rho, pairs.rho, pairs.rho
    phi, cube = Expansion(activation, scale), Expansion(activation.power(3), scale)
    factors = (cube, phi), (square, square), (phi, cube)
    return square.norm.square(), *(expect_product(*f, pairs.rho, u, v, _TOLERANCE) for f in factors)


def pair_noise(step: Step, pairs: Linearisation, kernel: Tensor) -> tuple[Tensor, Tensor]:
    """Var(φ²) [P], and the covariance [pairs, 3, 3] of (φ_μ², φ_μ φ_ν, φ_ν²)."""
    fourth, uuuv, uuvv, uvvv = _quartics(step, pairs)
    entries = [fourth[pairs.rows], uuuv, uuvv, uuuv, uuvv, uvvv, uuvv, uvvv, fourth[pairs.columns]]
    mean = pairs.triples(kernel)
    covariance = torch.stack(entries, 1).view(-1, 3, 3) - mean[:, None] * mean[..., None]
    return (fourth - kernel.diagonal().square()).clamp(min=0), covariance


@cache
def _normals(dimension: int, replicate: int) -> Tensor:
    sobol = torch.quasirandom.SobolEngine(dimension, scramble=True, seed=replicate)
    return torch.special.ndtri(sobol.draw(_POINTS, dtype=torch.float64) + 2.0**-31).float()


def full_noise(
    step: Step, pairs: Linearisation, kernel: Tensor, exact: tuple[Tensor, Tensor] | None
) -> Tensor:
    """Independent estimates [REPLICATES, P, P, P, P] of Cov(φφᵀ), by scrambled Sobol points.

    Entries of at most two distinct inputs are taken from `exact`, the result of `pair_noise`. Without
    it each estimate is a true covariance, which vanishes in just the directions where the real one does.
    """
    points, moments = len(kernel), step.moments
    u, v = torch.triu_indices(points, points)
    place = torch.zeros(points, points, dtype=torch.long)
    place[u, v] = place[v, u] = torch.arange(len(u))
    estimates = kernel.new_zeros(REPLICATES, len(u), len(u))
    if points > 2 or exact is None:
        # Sobol's first coordinates are its best, so they get the largest eigenvalues.
        values, vectors = torch.linalg.eigh(pairs.matrix(torch.ones_like(moments.scale), pairs.rho))
        factor = (vectors * values.clamp(min=0).sqrt()).flip(1) * moments.scale[:, None]
        for replicate, estimate in enumerate(estimates):
            for z in _normals(points, replicate).split(4096):
                phi = moments.activation(factor @ z.double().T)
                deviations = phi[u] * phi[v] - kernel[u, v, None]
                estimate.addmm_(deviations, deviations.T, alpha=1 / _POINTS)
    if exact is not None:
        triple, own = pairs.triples(place), place.diagonal()
        estimates[:, triple[:, :, None], triple[:, None]] = exact[1]
        estimates[:, own, own] = exact[0]
    return estimates[:, place[:, :, None, None], place]
