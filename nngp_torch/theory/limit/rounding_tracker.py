"""Following each entry's error through a recursion that could amplify it."""

import torch
from torch import Tensor

from ...networks.network import Network
from .close_pairs import input_gaps
from .diagonal import Step, reciprocal
from .error_growth import ROUNDING, from_scales, grown
from .pairs import Pairs, site_axes


class Watch:
    def __init__(
        self, net: Network, x: Tensor, first: Step, pairs: Pairs, tolerance: float
    ) -> None:
        self._net, self._x, self._pairs, self._tolerance = net, x, pairs, tolerance
        norm, (rows, columns) = first.below.flatten().sqrt(), pairs.indices(first.below.shape[1:])
        self._of_kernel = ROUNDING * norm[rows] * norm[columns]
        self._of_covariance = torch.zeros_like(self._of_kernel)
        self._worst: Tensor | None = None

    def before(self, number: int, step: Step, rho: Tensor) -> Tensor | None:
        """Under sign, set ρ to ±1 where it is so exactly, as for blank patches or a shared prefix.

        Returns those places. An MLP needs none, since its close pairs are computed again.
        """
        axes = site_axes(len(step.sites), self._pairs.crossed)
        inherited = step.wiring.linear(self._of_kernel, self._of_covariance, axes).expand_as(rho)
        self._of_covariance = inherited
        if self._net.plain or step.moments.activation.degree != 0:
            return None
        exact = rho.abs() > 1 - 8 * ROUNDING
        if number > 1:
            exact &= inherited == 0
        if exact.any() and (number == 1 or step.wiring.drive_var):
            sources = self._sources(number, step)
            rows, columns = (each.expand_as(rho)[exact] for each in self._pairs.indices(step.sites))
            exact[exact.clone()] = input_gaps(sources[rows], sources[columns])[0] < ROUNDING**2
        rho[exact] = rho[exact].sign()
        self._of_covariance = inherited * ~exact
        return exact

    def _sources(self, number: int, step: Step) -> Tensor:
        """Vectors whose Gram matrix is this layer's Σ, between inputs that were equal so far."""
        wiring, below = step.wiring, step.below.sqrt()[..., None]
        features = self._net.features(self._x) if number == 1 else below
        rows = features.reshape(1, -1, features.shape[-1])
        rows = (wiring.window.patches(rows, features.shape[1:-1]) if wiring.window else rows)[0]
        parts = [(wiring.weight_var, rows), (wiring.bias_var, torch.ones_like(rows[:, :1]))]
        parts += [(wiring.drive_var, self._net.drive(self._x, number))] if wiring.drive_var else []
        return torch.cat([part * (variance / part.shape[1]) ** 0.5 for variance, part in parts], 1)

    def after(self, step: Step, rho: Tensor, kernel: Tensor, exact: Tensor | None) -> Tensor:
        """Each pair's largest error so far."""
        pairs, moments = self._pairs, step.moments
        (rows, columns), norm = pairs.indices(step.sites), moments.square.sqrt()
        size = norm[rows] * norm[columns]
        gap = (1 - (kernel * reciprocal(size)).abs()).clamp(min=ROUNDING)
        error = step.inverse[rows] * step.inverse[columns] * self._of_covariance + ROUNDING
        error = grown(step, rows, columns, error, 1 - rho.abs(), gap)
        error += from_scales(moments.drift, step, rows, columns, gap) + moments.error(
            self._tolerance
        )
        if exact is not None:
            error[exact] = 0
        pairs.put_diagonal(error, 0.0, step.sites)
        self._of_kernel, seen = error * size, pairs.view(error)
        self._worst = seen if self._worst is None else torch.maximum(self._worst, seen)
        return self._worst
