"""One-dimensional Gaussian integrals of an activation, at several scales.

All of them go through the amplitude A(z) = φ(s z) √N(z), where N is the standard normal density:
E[φ²] = ∫A², and φ's Hermite coefficients are A's in the orthonormal Hermite functions.
"""

import math
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...networks.activations import Activation
from .adaptive_quadrature import EPS, gauss_rule, refine

COARSEST_WIDTH = 2.5  # of an interval, in standard deviations
JUMP = 1e9  # a steepness that only a discontinuity reaches
_FARTHEST = 37.5  # beyond it the density leaves float64
_HERMITE_BLOCK = 32  # functions at once
_NUDGE = 1e-4  # relative change of scale in finite differences


def root_density(z: Tensor) -> Tensor:
    return torch.exp(z * z / -4) * (2 * math.pi) ** -0.25


@cache
def _hermite_recurrence(terms: int) -> tuple[np.ndarray, np.ndarray]:
    """c and a, such that the Hermite functions are c_k g_k, with g_(k+1) = a_k z g_k − g_(k−1)."""
    sizes = np.ones(terms + 1)
    for k in range(1, terms):
        sizes[k + 1] = sizes[k - 1] * math.sqrt(k / (k + 1))
    return sizes[:-1], sizes[:-1] / sizes[1:] / np.sqrt(np.arange(1, terms + 1))


def _hermite_sums(z: Tensor, weights: Tensor, terms: int) -> Tensor:
    """[terms, columns]: the orthonormal Hermite functions at z, times weights [2, len(z), columns].

    The even functions take the first weights, and the odd ones the second.
    """
    # NumPy's calls are several times cheaper than torch's in this long loop over short rows.
    (sizes, slopes), nodes, sums = _hermite_recurrence(terms + terms % 2), z.numpy(), []
    block = np.zeros((_HERMITE_BLOCK + 2, len(nodes)))  # from the function before the block on
    block[1], rows = root_density(z).numpy(), list(block)
    for start in range(0, terms, _HERMITE_BLOCK):
        count = min(_HERMITE_BLOCK, len(sizes) - start)
        np.multiply(slopes[start : start + count, None], nodes, out=block[2 : count + 2])
        for previous, current, following in zip(rows, rows[1:], rows[2 : count + 2]):
            following *= current
            following -= previous
        functions = torch.from_numpy(block[1 : count + 1])
        by_parity = [functions[parity::2] @ weights[parity] for parity in (0, 1)]
        sums.append(torch.stack(by_parity, 1).flatten(0, 1))
        block[:2] = block[-2:]
    return (torch.cat(sums) * torch.from_numpy(sizes)[:, None])[:terms]


class Sensitivities(NamedTuple):
    """How errors pass through φ(s z), for each scale s. Its norm is √E[φ²]."""

    norm_error: Tensor  # the relative error of the norm
    elasticity: Tensor  # d log norm / d log s
    drift: Tensor  # how fast φ / norm turns, in L², as log s changes
    steepness: Tensor  # s² E[φ′²] / E[φ²], the most that a change of correlation can grow


class SingleIntegrals:
    """φ(s z) resolved on intervals for each s in `scales`, on the CPU."""

    def __init__(self, activation: Activation, scales: Tensor) -> None:
        self.activation, self.scales = activation, scales
        self.reach, peak = self._extent()
        self.kinks = self._in_z((0, *activation.kinks))
        self.fit = refine(
            lambda owner, z: self._amplitude(scales[owner, None], z) / peak[owner, None],
            self._first_edges(),
        )
        self._size = self.fit.integrate(self.fit.values.square()).sqrt()
        self.norm = self._size * peak  # √E[φ²]
        self._size = self._size.clamp(min=1e-150)
        self._require_convergence()

    def _in_z(self, points: tuple[float, ...]) -> Tensor:
        return (
            (self.scales.new_tensor(points) / self.scales[:, None])
            .nan_to_num()
            .clamp(-self.reach, self.reach)
        )

    def _amplitude(self, scales: Tensor, z: Tensor) -> Tensor:
        return self.activation(scales * z) * root_density(z)

    def _extent(self) -> tuple[float, Tensor]:
        """How far out the amplitude matters, and its height."""
        z = torch.arange(-4 * _FARTHEST, 4 * _FARTHEST + 1, dtype=torch.float64) / 4 + 1e-3
        amplitude = self._amplitude(self.scales[:, None], z).abs()
        finite = amplitude.nan_to_num(nan=0.0, posinf=0.0)
        peak = finite.amax(1)
        matters = (finite > 1e-15 * peak[:, None]).any(0)
        farthest = float((z.abs() * matters).max()) + 0.25  # to the next point of the scan
        reach = COARSEST_WIDTH * max(5, math.ceil(farthest / COARSEST_WIDTH))
        if reach > _FARTHEST or not amplitude[:, z.abs() < reach].isfinite().all():
            raise AccuracyError(
                f"activation {self.activation}: E[φ²] diverges, or leaves float64's range, at "
                f"variance {float(self.scales.max()) ** 2:.3g}; change weight_var or the scale of "
                "the inputs, or use an activation that grows more slowly"
            )
        return reach, torch.where(peak > 0, peak, 1.0)

    def _first_edges(self) -> Tensor:
        uniform = torch.arange(-self.reach, self.reach + 1, COARSEST_WIDTH, dtype=torch.float64)
        # Activations bend where |h| is about 1, which at a large scale is a sliver of z.
        halvings = min(
            60, math.ceil(math.log2(max(1.0, COARSEST_WIDTH * float(self.scales.max()))))
        )
        graded = COARSEST_WIDTH * 0.5 ** torch.arange(1, halvings + 1, dtype=torch.float64)
        graded = graded * (graded * self.scales[:, None] > 1.5)
        return torch.cat(
            [
                uniform.expand(len(self.scales), -1),
                graded,
                -graded,
                self.kinks,
                self._in_z(self.activation.features),
            ],
            1,
        )

    def _require_convergence(self) -> None:
        fit = self.fit
        failed = ~(fit.total(fit.misfit) / self._size < 5e-11)
        if failed.any():
            worst = (fit.misfit.nan_to_num(nan=math.inf) * failed[fit.owner]).argmax()
            scale = float(self.scales[fit.owner[worst]])
            raise AccuracyError(
                f"activation {self.activation}: E[φ²] does not converge near "
                f"h = {scale * float(fit.low[worst]):.4g} at variance {scale**2:.3g}; it has a "
                "pole, rounding noise or too many kinks there: compute it in float64 without "
                "cancellation, or declare its kinks with Activation(fn, kinks=[...])"
            )

    @cached_property
    def _nodes(self) -> tuple[Tensor, Tensor]:
        """The intervals' nodes, and the amplitude there at unit norm."""
        fit = self.fit
        nodes, _ = gauss_rule(fit.low, fit.high)
        return nodes, fit.values / self._size[fit.owner, None]

    def _unit(self, scales: Tensor, z: Tensor) -> Tensor:
        owner = self.fit.owner
        return self._amplitude(scales[owner, None], z) / self.norm.clamp(min=1e-300)[owner, None]

    def _norm_error(self) -> Tensor:
        """By a rule of higher order."""
        z, weights = gauss_rule(self.fit.low, self.fit.high, 31)
        again = self.fit.total((self._unit(self.scales, z).square() * weights).sum(1))
        return ((again - 1).abs() / 2 * (self.norm > 0)).clamp(min=EPS)

    def _elasticity(self) -> Tensor:
        z, unit = self._nodes
        return self.fit.integrate(unit.square() * (z * z - 1)) / 2

    def _drift(self) -> Tensor:
        z, unit = self._nodes
        change = (self._unit(self.scales * (1 + _NUDGE), z) - unit) / _NUDGE
        along = self.fit.integrate(change * unit)
        return (self.fit.integrate(change.square()) - along.square()).clamp(min=0).sqrt()

    def _steepness(self) -> Tensor:
        """A jump between two intervals counts as a steep, narrow ramp, so it gives a huge value."""
        fit, (z, unit) = self.fit, self._nodes
        slope = fit.derivative() / self._size[fit.owner, None] + z * unit / 2
        step = 1e-14 * fit.low.abs().clamp(min=1e-6)
        sides = self._unit(self.scales, torch.stack([fit.low - step, fit.low + step], 1))
        return fit.integrate(slope.square()) + fit.total(sides.diff()[:, 0] ** 2 / step)

    def sensitivities(self) -> Sensitivities:
        return Sensitivities(
            self._norm_error(), self._elasticity(), self._drift(), self._steepness()
        )

    @cached_property
    def edges(self) -> Tensor:
        """Each scale's interval edges [scales, edges], padded with the reach."""
        owner, order = self.fit.owner.sort()
        counts = torch.bincount(owner, minlength=len(self.scales))
        place = torch.arange(len(owner)) - (counts.cumsum(0) - counts)[owner]
        edges = self.scales.new_full((len(self.scales), int(counts.max())), self.reach)
        edges[owner, place] = self.fit.low[order]
        return edges

    def hermite(self, terms: int, pieces: Tensor | None = None) -> Tensor:
        """The first coefficients [terms, scales] of φ(s z) in orthonormal Hermite polynomials.

        `pieces` are edges in h, between which φ is a polynomial; by default those of the bisection.
        """
        # The last Hermite function has the wave number √terms, and an interval resolves 16 radians.
        halvings = max(0, math.ceil(math.log2(COARSEST_WIDTH * math.sqrt(terms) / 16)))
        spacing = COARSEST_WIDTH / 2**halvings
        uniform = torch.arange(0, self.reach + spacing / 2, spacing, dtype=torch.float64)
        own = self.fit.low if pieces is None else self._in_z(tuple(pieces.tolist())).flatten()
        edges = torch.cat([uniform, own.abs()]).unique()
        z, weights = (each.flatten() for each in gauss_rule(edges[:-1], edges[1:]))
        # The functions are even and odd in turn, so half of the line is enough.
        above, below = (self._amplitude(self.scales[:, None], each) * weights for each in (z, -z))
        return _hermite_sums(z, torch.stack([above + below, above - below]).mT, terms)
