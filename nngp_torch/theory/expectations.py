"""One layer's Gaussian expectations over a set of inputs, in closed form or numerically."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from ..networks.activations import Activation
from ..networks.closed_forms import ClosedForm
from .panels import EPS
from .series import Expansion, expect_product


class Expectations(ABC):
    """Moments of φ(h), where input μ has h ~ N(0, scale_μ²).

    The last four attributes say how errors pass through the layer; `Profile` defines them.
    """

    activation: Activation
    scale: Tensor
    square: Tensor  # E[φ²]
    norm_error: Tensor
    elasticity: Tensor
    drift: Tensor
    steepness: Tensor

    @abstractmethod
    def values(self, rho: Tensor, rows: Tensor, columns: Tensor, tolerance: float) -> Tensor:
        """E[φ(u) φ(v)] for the inputs `rows` and `columns`, which broadcast to `rho`."""

    @abstractmethod
    def error(self, tolerance: float) -> float:
        """The error of `values`, relative to the two norms."""


class _Closed(Expectations):
    def __init__(self, activation: Activation, form: ClosedForm, scale: Tensor) -> None:
        self.activation, self.scale, self._form = activation, scale, form
        one, nudge = torch.ones_like(scale), 1e-4
        nudged = scale * (1 + nudge)
        self.square = form.values(one, scale, scale)
        norm = self.square.sqrt()
        nudged_norm = form.values(one, nudged, nudged).sqrt()
        overlap = form.values(one, scale, nudged) / norm / nudged_norm
        self.norm_error = EPS * one
        self.elasticity = (nudged_norm / norm).log().nan_to_num() / torch.log1p(nudge * one)
        self.drift = (2 - 2 * overlap).nan_to_num().clamp(min=0).sqrt() / nudge
        self.drift *= activation.degree is None
        slope = form.slopes(one, scale, scale) if form.slopes else torch.inf * one
        self.steepness = (slope * (scale / norm).square()).nan_to_num(posinf=1e100)

    def values(self, rho: Tensor, rows: Tensor, columns: Tensor, tolerance: float) -> Tensor:
        return self._form.values(rho, self.scale[rows], self.scale[columns])

    def error(self, tolerance: float) -> float:
        return 4 * EPS


class _Numerical(Expectations):
    def __init__(self, activation: Activation, scale: Tensor) -> None:
        self.activation, self.scale = activation, scale
        self._phi = Expansion(activation, scale)
        self.square = self._phi.norm.square()
        self.norm_error, self.elasticity, self.drift, self.steepness = self._phi.sensitivities

    def values(self, rho: Tensor, rows: Tensor, columns: Tensor, tolerance: float) -> Tensor:
        return expect_product(self._phi, self._phi, rho, rows, columns, tolerance)

    def error(self, tolerance: float) -> float:
        return tolerance


def expectations(activation: Activation, scale: Tensor) -> Expectations:
    if activation.closed_form:
        return _Closed(activation, activation.closed_form, scale)
    return _Numerical(activation, scale)
