"""Gaussian moments of an activation, whose derivatives of any order are right or raise.

u and v have the variances q_u and q_v, which broadcast against their covariance c. All are plain
float64 tensors, for reverse-mode autograd; `with_derivatives` adds the other transforms.

A kink makes a moment singular at ρ = ±1 and at zero variance. These are extremes, which inputs
leave only at second order, so the first infinite derivative counts as 0 and the next raises. That
is exact, or at a cusp the symmetric subgradient. A variance that is itself 0 leaves them at first
order: pass its name as `at_zero` while it is differentiated, and the first infinite one raises.

The limit on the order holds for the whole array. So take an input's moments with itself from
`mean_square` and `mean_square_slope`, and pass c = 0 in their place. Calls that repeat variances, as the
tiles of a matrix do, share their one-dimensional integrals if they share one `phi.remembering()`.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ...networks.activations import Activation
from ...transforms import not_negative
from . import homogeneous_moments, integrated_moments


def mean(phi: Activation, q: Tensor, at_zero: str | None = None) -> Tensor:
    """E[φ(u)]."""
    if phi.degree is not None:
        return homogeneous_moments.mean(phi, q, at_zero)
    if phi.smooth_form:
        return phi.smooth_form.mean(q)
    return integrated_moments.mean(phi, q, at_zero)


def mean_square(phi: Activation, q: Tensor, at_zero: str | None = None) -> Tensor:
    """E[φ(u)²]."""
    if phi.degree is not None:
        return homogeneous_moments.mean_square(phi, q, at_zero)
    if phi.smooth_form:
        return phi.smooth_form.values(q, q, q, torch.zeros_like(q))
    return integrated_moments.mean(phi.squared, q, at_zero)


def mean_square_slope(phi: Activation, q: Tensor, at_zero: str | None = None) -> Tensor:
    """E[φ′(u)²]."""
    if phi.degree is not None:
        return homogeneous_moments.mean_square_slope(phi, q)
    if phi.smooth_form:
        return phi.smooth_form.slopes(q, q, q, torch.zeros_like(q))
    return integrated_moments.mean_square_slope(phi, q, at_zero)


def product(
    phi: Activation, q_u: Tensor, q_v: Tensor, c: Tensor, at_zero: str | None = None
) -> Tensor:
    """E[φ(u) φ(v)]."""
    if phi.degree is not None:
        return homogeneous_moments.product(phi, q_u, q_v, c, at_zero)
    if phi.smooth_form:
        return phi.smooth_form.values(q_u, q_v, c, _determinant(q_u, q_v, c))
    return integrated_moments.product(phi, q_u, q_v, c, at_zero)


def slope_product(
    phi: Activation, q_u: Tensor, q_v: Tensor, c: Tensor, at_zero: str | None = None
) -> Tensor:
    """E[φ′(u) φ′(v)]."""
    if phi.degree is not None:
        return homogeneous_moments.slope_product(phi, q_u, q_v, c, at_zero)
    if phi.smooth_form:
        return phi.smooth_form.slopes(q_u, q_v, c, _determinant(q_u, q_v, c))
    return integrated_moments.slope_product(phi, q_u, q_v, c, at_zero)


@dataclass(frozen=True)
class DifferentiableMoments:
    """These functions at the flat variances `q`, with the interface of `Expectations`."""

    phi: Activation
    q: Tensor
    at_zero: str | None

    avoids_diagonal = True

    @cached_property
    def mean(self) -> Tensor:
        return mean(self.phi, self.q, self.at_zero)

    @cached_property
    def square(self) -> Tensor:
        return mean_square(self.phi, self.q, self.at_zero)

    @cached_property
    def square_slope(self) -> Tensor:
        return mean_square_slope(self.phi, self.q, self.at_zero)

    def product(
        self, covariance: Tensor, rows: Tensor, columns: Tensor, tolerance: float
    ) -> Tensor:
        return product(self.phi, self.q[rows], self.q[columns], covariance, self.at_zero)

    def slope_product(
        self, covariance: Tensor, rows: Tensor, columns: Tensor, tolerance: float
    ) -> Tensor:
        return slope_product(self.phi, self.q[rows], self.q[columns], covariance, self.at_zero)


def _determinant(q_u: Tensor, q_v: Tensor, c: Tensor) -> Tensor:
    return not_negative(q_u * q_v - c * c)
