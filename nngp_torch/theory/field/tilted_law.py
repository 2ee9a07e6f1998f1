"""The law of one neuron, N(h; 0, Σ) exp(½ φᵀλφ), on an adaptive grid in up to three dimensions."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from numpy.polynomial import legendre
from torch import Tensor

from ...arguments import AccuracyError
from ...networks.activations import NAMED, Activation
from ..gaussian.adaptive_quadrature import gauss_rule

_ORDER = 12
# Of a panel's top coefficients. The rule is exact to twice their degree, so its error is far less.
_TOLERANCES = {1: 1e-9, 2: 1e-7, 3: 1e-5}
_MOST_POINTS = 2 * 10**7
_NEGLIGIBLE = 36.0  # in the exponent
_MOST_REFINEMENTS = 60
_LEAST_REACH = 8  # of the grid, in standard deviations of the untilted law
_LARGEST_FEATURE = 1e70  # its fourth power is within float64's range
_POINTS_AT_ONCE = 2**14
_DIVERGES = "tilt is outside the domain where z is finite"


class OutsideDomain(ValueError):
    """The integral diverges at this tilt."""


@dataclass(frozen=True)
class TiltedLaw:
    """log z, and the mean [2, P, P] and covariance [2 P², 2 P²] of T = (½ φφᵀ, ½ hhᵀ)."""

    log_z: Tensor
    mean: Tensor
    covariance: Tensor

    @property
    def half_kernel(self) -> Tensor:
        """½ E φφᵀ."""
        return self.mean[0]

    @property
    def half_covariance(self) -> Tensor:
        """½ E hhᵀ."""
        return self.mean[1]


@cache
def _top_coefficients() -> Tensor:
    basis = legendre.legvander(legendre.leggauss(_ORDER)[0], _ORDER - 1)
    return torch.from_numpy(np.linalg.inv(basis)[-2:].T.copy())


def _along(values: Tensor, axis: int, count: int) -> Tensor:
    return values.view([-1 if each == axis else 1 for each in range(count)])


class _Integrand:
    def __init__(self, activation: Activation, covariance: Tensor, tilt: Tensor) -> None:
        self.activation, self.tilt, self.precision = activation, tilt, torch.linalg.inv(covariance)
        self.scales = covariance.diagonal().sqrt().tolist()

    def features(self, h: Tensor) -> Tensor:
        return self.activation(h).clamp(-_LARGEST_FEATURE, _LARGEST_FEATURE)

    def exponent(self, nodes: list[Tensor]) -> Tensor:
        count = len(nodes)
        h = [_along(each, axis, count) for axis, each in enumerate(nodes)]
        phi, total = [self.features(each) for each in h], nodes[0].new_zeros(())
        for i in range(count):
            for j in range(i + 1):
                term = self.tilt[i, j] * phi[i] * phi[j] - self.precision[i, j] * h[i] * h[j]
                total = total + (term / 2 if i == j else term)
        return total

    def first_edges(self) -> list[Tensor]:
        radii = 2.0 ** torch.arange(-1, 24, dtype=torch.float64)
        trial_points = torch.cat([-radii.flip(0), radii.new_zeros(1), radii])
        exponent = self.exponent([scale * trial_points for scale in self.scales])
        matters, edges = (exponent >= exponent.max() - _NEGLIGIBLE).nonzero(), []
        if matters.min() == 0 or matters.max() == len(trial_points) - 1:
            raise OutsideDomain(_DIVERGES)
        for axis, scale in enumerate(self.scales):
            reached = trial_points[matters[:, axis]]
            low = min(2 * float(reached.min()), -_LEAST_REACH) * scale
            high = max(2 * float(reached.max()), _LEAST_REACH) * scale
            # A strong negative tilt squeezes the law into a narrow peak beside the zero of φ.
            inverse_width, near = max(0.0, -float(self.tilt[axis, axis])) ** 0.5, []
            if inverse_width * scale > 4:
                near = [sign * k / inverse_width for k in (3, 9) for sign in (1, -1)]
            points = [0, low, high, *near, *self.activation.kinks, *self.activation.features]
            coarse = torch.cat(
                [trial_points[trial_points.abs() > 3] * scale, trial_points.new_tensor(points)]
            )
            edges.append(coarse.clamp(low, high).unique())
        return edges


def _refined(edges: Tensor, density: Tensor, weights: Tensor, phi: Tensor, count: int) -> Tensor:
    """One axis's new edges, from the density [nodes, rest] weighted over the other axes."""
    mass = density.sum(1) * weights
    # φ² may be tiny beside 1, and is needed to relative accuracy all the same.
    emphasis = 1 + phi.square() / ((mass @ phi.square()) / mass.sum()).clamp(min=1e-300)
    panels = (density * emphasis[:, None]).view(len(edges) - 1, _ORDER, -1)
    misfit = (_top_coefficients().T @ panels).abs().amax(1).sum(1) * edges.diff() / mass.sum()
    middles = ((edges[1:] + edges[:-1]) / 2)[misfit > _TOLERANCES[count]]
    cut_off = panels[[0, -1], [0, -1]].sum(1) * edges.diff()[[0, -1]] > 1e-10 * mass.sum()
    return torch.cat([edges, middles, 1.5 * edges[[0, -1]][cut_off]]).sort().values


def _on_a_grid(
    activation: Activation, covariance: Tensor, tilt: Tensor, widest_panel: float
) -> tuple[list[Tensor], Tensor, Tensor]:
    """Each axis's nodes, their probabilities [nodes, ...], and log z.

    widest_panel: in standard deviations, for an integrand that oscillates.
    """
    integrand, count = _Integrand(activation, covariance, tilt), len(tilt)
    edges = integrand.first_edges()
    spacing = min(_LEAST_REACH, max(widest_panel, 0.05))
    steps = torch.arange(-_LEAST_REACH, _LEAST_REACH + 0.1, spacing, dtype=torch.float64)
    edges = [
        torch.cat([each, steps * scale]).unique() for each, scale in zip(edges, integrand.scales)
    ]
    for _ in range(_MOST_REFINEMENTS):
        if math.prod(_ORDER * len(each) for each in edges) > _MOST_POINTS:
            break
        nodes, weights = zip(
            *((t.flatten() for t in gauss_rule(e[:-1], e[1:], _ORDER)) for e in edges)
        )
        exponent = integrand.exponent(list(nodes))
        peak = exponent.max()
        mass = exponent.sub_(peak).exp_()
        for axis, each in enumerate(weights):
            mass *= _along(each, axis, count)
        finer = []
        for axis, (h, w) in enumerate(zip(nodes, weights)):
            density = mass.movedim(axis, 0).reshape(len(w), -1) / w[:, None]
            finer.append(_refined(edges[axis], density, w, integrand.features(h), count))
        if all(len(a) == len(b) for a, b in zip(edges, finer)):
            total = mass.sum()
            log_z = peak + total.log() - torch.logdet(2 * math.pi * covariance) / 2
            return list(nodes), mass.div_(total), log_z
        edges = finer
    raise AccuracyError(
        "tilt: the single-site integral can't be resolved; the inputs are too nearly parallel, or "
        "the tilt too strong or too near the edge of its domain"
    )


def _gaussian(covariance: Tensor, tilt: Tensor) -> TiltedLaw:
    root, info = torch.linalg.cholesky_ex(torch.linalg.inv(covariance) - tilt)
    if info:
        raise OutsideDomain(_DIVERGES)
    tilted, size = torch.cholesky_inverse(root), len(tilt) ** 2
    wick = (
        torch.einsum("ac,bd->abcd", tilted, tilted) + torch.einsum("ad,bc->abcd", tilted, tilted)
    ) / 4
    log_z = (torch.logdet(tilted) - torch.logdet(covariance)) / 2
    return TiltedLaw(
        log_z, torch.stack([tilted, tilted]) / 2, wick.reshape(size, size).repeat(2, 2)
    )


def _two_half_gaussians(activation: Activation, covariance: Tensor, tilt: Tensor) -> TiltedLaw:
    """One input, and an activation that is linear on either side of zero."""
    variance, gains = float(covariance), np.square(activation.unit_values)
    shrink = 1 - float(tilt) * variance * gains
    if shrink.min() <= 0:
        raise OutsideDomain(_DIVERGES)
    masses, halves = shrink**-0.5, np.stack([gains, np.ones(2)]) * variance / shrink / 2
    mean, second = halves @ masses / masses.sum(), 3 * (halves * masses) @ halves.T / masses.sum()
    moments = (np.log(masses.mean()), mean.reshape(2, 1, 1), second - np.outer(mean, mean))
    return TiltedLaw(*map(torch.as_tensor, moments))


def tilted_law(activation: Activation, covariance: Tensor, tilt: Tensor) -> TiltedLaw:
    if activation is NAMED["identity"]:
        return _gaussian(covariance, tilt)
    if activation.degree == 1 and len(tilt) == 1:
        return _two_half_gaussians(activation, covariance, tilt)
    nodes, mass, log_z = _on_a_grid(activation, covariance, tilt, math.inf)
    places = (mass > 1e-30).nonzero()
    mass, features = mass[tuple(places.T)], [activation(each) for each in nodes]
    sums = mass.new_zeros(2 * len(tilt) ** 2 + 1, 2 * len(tilt) ** 2 + 1)
    for part, share in zip(places.split(_POINTS_AT_ONCE), mass.split(_POINTS_AT_ONCE)):
        both = torch.stack(
            [torch.stack([axis[i] for axis, i in zip(of, part.T)]) for of in (features, nodes)]
        )
        rows = torch.cat(
            [(both[:, None] * both[:, :, None]).flatten(0, 2) / 2, torch.ones_like(share)[None]]
        )
        sums.addmm_(rows * share, rows.T)
    mean = sums[-1, :-1]
    return TiltedLaw(log_z, mean.view(2, *tilt.shape), sums[:-1, :-1] - torch.outer(mean, mean))


def source_factor(
    activation: Activation, covariance: Tensor, tilt: Tensor, source: Tensor
) -> Tensor:
    """⟨exp(i b·h)⟩ under the tilted law; differentiable, on the grid that suits these values."""
    fastest = float((source.detach().abs() * covariance.detach().diagonal().sqrt()).max())
    nodes, mass, _ = _on_a_grid(
        activation, covariance.detach(), tilt.detach(), 3 / max(fastest, 1e-9)
    )
    exponent = _Integrand(activation, covariance, tilt).exponent(nodes)
    mass = mass * (exponent - exponent.detach()).exp()
    phase = sum(b * _along(h, axis, len(nodes)) for axis, (b, h) in enumerate(zip(source, nodes)))
    factor = (mass * torch.exp(1j * torch.as_tensor(phase))).sum() / mass.sum()
    if factor.abs() < 1e-6:
        raise AccuracyError(
            "source is too strong for a tilted layer: its oscillations cancel to below 1e-6"
        )
    return factor
