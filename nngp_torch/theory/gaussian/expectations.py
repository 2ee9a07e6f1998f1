"""One layer's Gaussian expectations over a set of inputs, in closed form or numerically."""

from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...inputs import reciprocal
from ...networks.activations import Activation
from ...networks.closed_forms import ClosedForm, Separable
from ...primitives.arrays import is_worth_compiling
from ...primitives.pair_factors import Factors, lines_of
from . import differentiable_moments
from .adaptive_quadrature import EPS
from .homogeneous_moments import refuse_sign
from .series import Expansion, expect_product, no_slope
from .single_integrals import JUMP

_NUDGE = 1e-4  # relative change of scale in a finite difference
_VERTICAL = 1e100  # the steepness of a jump
_NEARLY_SILENT = 1e-154  # below any scale but 0, and gives the limit there
_MOST_DAMPED_SCALE = 30.0  # beyond it, the cosine of a damped angle has too few digits for a slope


class Expectations(ABC):
    """Moments of φ(h), where input μ has h ~ N(0, scale_μ²).

    `Sensitivities` defines the four arrays that say how errors pass through the layer.
    """

    activation: Activation
    scale: Tensor
    square: Tensor  # E[φ²]
    norm_error: Tensor
    elasticity: Tensor
    drift: Tensor
    steepness: Tensor
    rounding: float  # the error of `values`, relative to the two norms
    truncation: float  # the same, for each unit of the tolerance
    avoids_diagonal: bool  # whether ρ = 1 is costly, as it is for a series

    @cached_property
    def inverse_scale(self) -> Tensor:
        return reciprocal(self.scale)

    @property
    @abstractmethod
    def mean(self) -> Tensor:
        """E[φ]."""

    @cached_property
    def square_slope(self) -> Tensor:
        """E[φ′²], and 0 where h is."""
        return self.steepness * (self.square * self.inverse_scale.square())

    @property
    def jumps(self) -> Tensor:
        return self.steepness > JUMP

    @abstractmethod
    def values(self, rho: Tensor, rows: Tensor, columns: Tensor, tolerance: float) -> Tensor:
        """E[φ(u) φ(v)] for the inputs `rows` and `columns`, which broadcast to `rho`."""

    @abstractmethod
    def slopes(self, rho: Tensor, rows: Tensor, columns: Tensor, tolerance: float) -> Tensor:
        """E[φ′(u) φ′(v)]."""

    def error(self, tolerance: float) -> float:
        """The error of `values`, relative to the two norms."""
        return self.rounding + self.truncation * tolerance

    def correlation(self, covariance: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        rho = covariance * self.inverse_scale[rows]
        return rho.mul_(self.inverse_scale[columns]).clamp_(-1, 1)

    def product(
        self, covariance: Tensor, rows: Tensor, columns: Tensor, tolerance: float
    ) -> Tensor:
        """`values`, from the covariance of u and v."""
        return self.values(self.correlation(covariance, rows, columns), rows, columns, tolerance)

    def slope_product(
        self, covariance: Tensor, rows: Tensor, columns: Tensor, tolerance: float
    ) -> Tensor:
        """`slopes`, from the covariance of u and v, for an NTK."""
        refuse_sign(self.activation)
        return self.slopes(self.correlation(covariance, rows, columns), rows, columns, tolerance)


class _ClosedFormExpectations(Expectations):
    rounding, truncation = 4 * EPS, 0.0
    avoids_diagonal = False

    def __init__(self, activation: Activation, form: ClosedForm, scale: Tensor) -> None:
        self.activation, self.scale, self._form = activation, scale, form
        self.norm_error = scale.new_full((), EPS).expand_as(scale)
        if activation.degree is None:
            self._measure()
            return
        # A homogeneous activation keeps its shape, so nothing but its norm depends on the scale.
        is_active = scale.sign()
        self.square = activation.unit_square * (scale.square() if activation.degree else is_active)
        self.drift = scale.new_zeros(()).expand_as(scale)
        self.elasticity = is_active if activation.degree else self.drift
        self.steepness = is_active if activation.degree else _VERTICAL * is_active

    def _measure(self) -> None:
        form, scale, one = self._form, self.scale, torch.ones_like(self.scale)
        nudged = scale * (1 + _NUDGE)
        self.square = form.values(one, scale, scale)
        norm = self.square.sqrt()
        nudged_norm = form.values(one, nudged, nudged).sqrt()
        overlap = form.values(one, scale, nudged) / norm / nudged_norm
        self.elasticity = (self._stretched() / self.square).nan_to_num()
        self.drift = (2 - 2 * overlap).nan_to_num().clamp(min=0).sqrt() / _NUDGE
        slope = form.slopes(one, scale, scale)
        self.steepness = (slope * (scale / norm).square()).nan_to_num(posinf=_VERTICAL)

    def values(self, rho: Tensor, rows: Tensor, columns: Tensor, tolerance: float) -> Tensor:
        return self._form.values(rho, self.scale[rows], self.scale[columns])

    def slopes(self, rho: Tensor, rows: Tensor, columns: Tensor, tolerance: float) -> Tensor:
        return self._form.slopes(rho, self.scale[rows], self.scale[columns])

    def _stretched(self) -> Tensor:
        """E[u φ′(u) φ(u)]."""
        with torch.inference_mode(False), torch.enable_grad():
            scale, leaf = self.scale.clone(), self.scale.clone().requires_grad_()
            values = self._form.values(torch.ones_like(scale), leaf, scale)
            return torch.autograd.grad(values.sum(), leaf)[0] * scale

    @cached_property
    def mean(self) -> Tensor:
        return differentiable_moments.mean(self.activation, self.scale.square())


class _SeparableExpectations(_ClosedFormExpectations):
    """Large arrays on the CPU take polynomials that are fitted to the closed form's values."""

    def __init__(self, activation: Activation, form: ClosedForm, scale: Tensor) -> None:
        super().__init__(activation, form, scale)
        assert isinstance(form.values, Separable)
        self._separable = form.values

    def _factors_at(self, scale: Tensor) -> list[Tensor]:
        """The first turns a covariance into the sine, and the others weigh the terms."""
        form = self._separable
        first = reciprocal(scale) * (form.damping(scale) if form.damping else 1)
        return [first, *(term.weight(scale) for term in form.terms)]

    @cached_property
    def _factors(self) -> Factors:
        return Factors(torch.stack(self._factors_at(self.scale)))

    @cached_property
    def _slope_factors(self) -> Factors:
        """By Price's theorem, E[φ′ φ′] is the derivative in the covariance."""
        first, *weights = self._factors_at(self.scale.clamp(min=_NEARLY_SILENT))
        return Factors(torch.stack([self._factors.values[0], *(first * each for each in weights)]))

    @cached_property
    def _has_fitted_slopes(self) -> bool:
        has_digits = self._separable.damping is None or self.scale.max() < _MOST_DAMPED_SCALE
        return bool(self.activation.degree != 0 and has_digits)

    def product(
        self, covariance: Tensor, rows: Tensor, columns: Tensor, tolerance: float
    ) -> Tensor:
        if is_worth_compiling(covariance):
            lines = lines_of(covariance, self._factors, self._factors, rows, columns)
            if lines:
                return self._separable.polynomials.weighted_sum(lines).view(covariance.shape)
        return super().product(covariance, rows, columns, tolerance)

    def slope_product(
        self, covariance: Tensor, rows: Tensor, columns: Tensor, tolerance: float
    ) -> Tensor:
        if is_worth_compiling(covariance) and self._has_fitted_slopes:
            lines = lines_of(covariance, self._slope_factors, self._slope_factors, rows, columns)
            if lines:
                return self._separable.slope_polynomials.weighted_sum(lines).view(covariance.shape)
        return super().slope_product(covariance, rows, columns, tolerance)


class _NumericalExpectations(Expectations):
    rounding, truncation = 0.0, 1.0
    avoids_diagonal = True

    def __init__(self, activation: Activation, scale: Tensor) -> None:
        self.activation, self.scale = activation, scale
        self._phi = Expansion(activation, scale)
        self.square = self._phi.norm.square()
        found = self._phi.sensitivities
        self.norm_error, self.elasticity = found.norm_error, found.elasticity
        self.drift, self.steepness = found.drift, found.steepness

    def values(self, rho: Tensor, rows: Tensor, columns: Tensor, tolerance: float) -> Tensor:
        return expect_product(self._phi, self._phi, rho, rows, columns, tolerance)

    @cached_property
    def _derivative(self) -> Expansion:
        expansion = Expansion(self.activation.derivative, self.scale)
        if not self._phi.has_slope(expansion):
            raise no_slope(self.activation)
        return expansion

    def slopes(self, rho: Tensor, rows: Tensor, columns: Tensor, tolerance: float) -> Tensor:
        return expect_product(self._derivative, self._derivative, rho, rows, columns, tolerance)

    @property
    def mean(self) -> Tensor:
        return self._phi.mean


def expectations(activation: Activation, scale: Tensor) -> Expectations:
    """For the flat standard deviations `scale`."""
    if form := activation.closed_form:
        is_separable = isinstance(form.values, Separable)
        kind = _SeparableExpectations if is_separable else _ClosedFormExpectations
        return kind(activation, form, scale)
    return _NumericalExpectations(activation, scale)


def jumps(activation: Activation) -> bool:
    """Whether it has a discontinuity that a standard normal reaches."""
    try:
        return bool(expectations(activation, torch.ones(1, dtype=torch.float64)).jumps.any())
    except AccuracyError:
        return False
