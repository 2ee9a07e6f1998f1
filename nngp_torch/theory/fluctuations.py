"""Cov(φφᵀ) of a single neuron, which is the noise that each layer adds to the kernel."""

from functools import cache

import torch
from torch import Tensor

from .diagonal import Step
from .linearisation import Linearisation
from .series import Expansion, expect_product

REPLICATES = 16
_POINTS = 2**15
_TOLERANCE = 1e-12


def pair_noise(step: Step, pairs: Linearisation, kernel: Tensor) -> tuple[Tensor, Tensor]:
    """Var(φ²) [P], and the covariance [pairs, 3, 3] of (φ_μ², φ_μ φ_ν, φ_ν²)."""
    activation, scale, u, v = step.moments.activation, step.moments.scale, pairs.rows, pairs.columns
    square = Expansion(activation.power(2), scale)
    fourth, products = square.norm.square(), scale.new_zeros(len(u), 3, 3)
    if len(u):
        phi, cube = Expansion(activation, scale), Expansion(activation.power(3), scale)
        uuuv, uuvv, uvvv = (
            expect_product(f, g, pairs.rho, u, v, _TOLERANCE)
            for f, g in ((cube, phi), (square, square), (phi, cube))
        )
        entries = [fourth[u], uuuv, uuvv, uuuv, uuvv, uvvv, uuvv, uvvv, fourth[v]]
        products = torch.stack(entries, 1).view(-1, 3, 3)
    mean = pairs.triples(kernel)
    return (fourth - kernel.diagonal().square()).clamp(min=0), products - mean[:, None] * mean[
        ..., None
    ]


@cache
def _normals(dimension: int, replicate: int) -> Tensor:
    sobol = torch.quasirandom.SobolEngine(dimension, scramble=True, seed=replicate)
    return torch.special.ndtri(sobol.draw(_POINTS, dtype=torch.float64) + 2.0**-31).float()


def full_noise(
    step: Step, pairs: Linearisation, kernel: Tensor, exact: tuple[Tensor, Tensor]
) -> Tensor:
    """Independent estimates [REPLICATES, P, P, P, P] of Cov(φφᵀ), by scrambled Sobol points.

    Entries of at most two distinct inputs are taken from `exact`, the result of `pair_noise`.
    """
    points, moments = len(kernel), step.moments
    u, v = torch.triu_indices(points, points)
    place = torch.zeros(points, points, dtype=torch.long)
    place[u, v] = place[v, u] = torch.arange(len(u))
    estimates = kernel.new_zeros(REPLICATES, len(u), len(u))
    if points > 2:
        # Sobol's first coordinates are its best, so they get the largest eigenvalues.
        values, vectors = torch.linalg.eigh(pairs.matrix(torch.ones_like(moments.scale), pairs.rho))
        factor = (vectors * values.clamp(min=0).sqrt()).flip(1) * moments.scale[:, None]
        for replicate, estimate in enumerate(estimates):
            for z in _normals(points, replicate).split(4096):
                phi = moments.activation(factor @ z.double().T)
                deviations = phi[u] * phi[v] - kernel[u, v, None]
                estimate.addmm_(deviations, deviations.T, alpha=1 / _POINTS)
    triple, own = pairs.triples(place), place.diagonal()
    estimates[:, triple[:, :, None], triple[:, None]] = exact[1]
    estimates[:, own, own] = exact[0]
    return estimates[:, place[:, :, None, None], place]
