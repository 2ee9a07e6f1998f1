"""Choosing a network's variances and the noise by the evidence."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy
from torch import Tensor

from ...arguments import AccuracyError
from ...networks.network import Network
from ...networks.rescaled import rescaled
from .conditioning import Conditioned
from .process import Prior
from .rounding import has_closed_form

# For targets of order one. weight_var is searched as a factor on the network's own.
_STARTS = {"weight_var": (1, 0.5, 2, 8), "bias_var": (0.1,), "noise_var": (0.3, 0.01)}
_BOUNDS = {"weight_var": (1e-4, 1e4), "bias_var": (1e-6, 1e4), "noise_var": (1e-8, 1e2)}
# At larger variances an activation is nearly a step or a kink, whose series converges slowly.
_SERIES_BOUNDS = {"weight_var": (1e-4, 16), "bias_var": (1e-6, 16)}
_LEAST_NOISE = 1e-7  # as a share of the kernel's mean diagonal; rounding never decides above it
_STEP = 1e-4  # in a variance's logarithm, for the kernel's slope
_FLAT = 0.02  # the slope at which to stop, in nats for each factor e in a variance
_LEAST_CURVATURE = 1e-6
_NEWTON_STEPS, _LATER_STEPS = 12, 40
_DIGITS = 4  # kept, so that machines that round differently draw the same networks


@dataclass(frozen=True)
class Variances:
    """Of a network and its noise."""

    weight_factor: float = 1.0  # on each of the network's own
    bias_var: float | None = None  # of every layer; None leaves the network's own
    noise_var: float = 0.0

    def network(self, net: Network) -> Network:
        return rescaled(net, self.weight_factor, self.bias_var)


def _rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")


class _Expansion(NamedTuple):
    """Of minus the log evidence."""

    loss: float
    gradient: np.ndarray
    curvature: np.ndarray


class _Search:
    """The evidence as a function of the logarithms of the `free` variances."""

    def __init__(
        self, prior: Prior, x: Tensor, y: Tensor, noise_var: float, free: list[str]
    ) -> None:
        self._prior, self._x, self._y, self._noise_var, self._free = prior, x, y, noise_var, free
        self._kernel = lru_cache(1)(self._computed_kernel)  # the noise alone needs no new one
        size = float(y.square().mean()) or 1.0
        self._units = np.log([size if name == "noise_var" else 1.0 for name in free])
        bounds = _BOUNDS if has_closed_form(prior.program(x)) else _BOUNDS | _SERIES_BOUNDS
        self.bounds = np.log([bounds[name] for name in free])
        self.best, self._highest, self._lowest = np.zeros(len(free)), -math.inf, math.inf

    def _computed_kernel(self, factor: float, bias_var: float | None) -> Tensor:
        net = rescaled(self._prior.net, factor, bias_var)
        return replace(self._prior, net=net).covariance(self._x)

    def at(self, logs: np.ndarray) -> tuple[Variances, Tensor]:
        values = dict(zip(self._free, np.exp(logs + self._units).tolist()))
        factor, bias_var = values.get("weight_var", 1.0), values.get("bias_var")
        kernel, noise_var = self._kernel(factor, bias_var), self._noise_var
        if "noise_var" in values:
            noise_var = values["noise_var"] + _LEAST_NOISE * float(kernel.diagonal().mean())
        return Variances(factor, bias_var, noise_var), kernel

    def _conditioned(self, logs: np.ndarray) -> Conditioned:
        variances, kernel = self.at(logs)
        given = Conditioned(kernel, self._y, variances.noise_var, rounding=None)
        evidence = float(given.log_evidence)
        if given.is_singular or not math.isfinite(evidence):
            raise AccuracyError(
                "noise_var is too small: the training kernel is singular, so the evidence can't "
                "choose the variances; raise it, or fix weight_var and bias_var"
            )
        self._lowest = min(self._lowest, evidence)
        if evidence > self._highest:
            self.best, self._highest = logs.copy(), evidence
        return given

    def try_starts(self) -> None:
        refusals = []
        for start in product(*(_STARTS[name] for name in self._free)):
            try:
                self._conditioned(np.log(start))
            except AccuracyError as error:
                refusals.append(error)
        if self._highest == -math.inf:
            raise refusals[0]

    def expansion(self, logs: np.ndarray) -> _Expansion:
        """Beyond its bounds, a variance stays at them."""
        low, high = self.bounds.T
        inside = logs.clip(low, high)
        try:
            loss, gradient, curvature = self._expansion_inside(inside)
        except AccuracyError:  # worse than all so far, so that the search steps back
            return _Expansion(1 - self._lowest, np.zeros(len(logs)), np.eye(len(logs)))
        moves = ~((logs <= low) & (gradient > 0) | (logs >= high) & (gradient < 0))
        held = np.diag(np.where(moves, _LEAST_CURVATURE, 1.0))
        return _Expansion(loss, gradient * moves, curvature * np.outer(moves, moves) + held)

    def _expansion_inside(self, logs: np.ndarray) -> _Expansion:
        """With α = K⁻¹ y, the gradient is tr((K⁻¹ − α αᵀ) dK) / 2, and the curvature is about the
        average information αᵀ dK K⁻¹ dK α / 2.

        dK is a difference: it costs less than autograd, and exists at parallel inputs too.
        """
        given, (here, kernel) = self._conditioned(logs), self.at(logs)
        precision, weights = given.precision(), given.weights
        traces, pulls = kernel.new_zeros(len(logs)), kernel.new_zeros(len(logs), *weights.shape)
        for place in reversed(range(len(logs))):  # the noise first, while its kernel is kept
            there, moved = self.at(logs + _STEP * (np.arange(len(logs)) == place))
            change = (moved - kernel).div_(_STEP)
            change.diagonal().add_((there.noise_var - here.noise_var) / _STEP)
            pulls[place], traces[place] = change @ weights, change.mul_(precision.T).sum()
        gradient = (weights.shape[1] * traces - (pulls * weights).sum((1, 2))) / 2
        curvature = pulls.flatten(1) @ (precision @ pulls).flatten(1).T / 2
        return _Expansion(
            -float(given.log_evidence), gradient.cpu().numpy(), curvature.cpu().numpy()
        )


def most_evident(
    prior: Prior, x: Tensor, y: Tensor, noise_var: float, fitted: Collection[str]
) -> Variances:
    """The variances with the highest evidence for inputs x [P, ...] and targets y [P, outputs].

    fitted: those of "weight_var", "bias_var" and "noise_var" that may change.
    """
    free = [name for name in _STARTS if name in fitted]
    if not free:
        return Variances(noise_var=noise_var)
    search = _Search(prior, x, y, noise_var, free)
    search.try_starts()
    expansion = lru_cache(2)(lambda *logs: search.expansion(np.array(logs)))
    newton = scipy.optimize.minimize(
        lambda logs: expansion(*logs).loss,
        search.best,
        jac=lambda logs: expansion(*logs).gradient,
        hess=lambda logs: expansion(*logs).curvature,
        method="trust-exact",
        options={
            "maxiter": _NEWTON_STEPS,
            "gtol": _FLAT,
            "initial_trust_radius": 2,
            "max_trust_radius": 4,
        },
    )
    if not newton.success:  # it crawls along a bound or a curved ridge, where this doesn't
        start = np.clip(search.best, *search.bounds.T)
        # In standard errors, or it would chase the rounding of a sharply determined variance's slope.
        unit = expansion(*start).curvature.diagonal().clip(min=1) ** -0.5

        def loss_and_gradient(steps: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient, _ = expansion(*(start + unit * steps))
            return loss, unit * gradient

        scipy.optimize.minimize(
            loss_and_gradient,
            np.zeros(len(start)),
            jac=True,
            method="L-BFGS-B",
            bounds=(search.bounds - start[:, None]) / unit[:, None],
            options={"maxfun": _LATER_STEPS, "gtol": _FLAT, "ftol": 1e-9},
        )
    found = search.at(search.best)[0]
    return Variances(
        _rounded(found.weight_factor),
        found.bias_var and _rounded(found.bias_var),
        _rounded(found.noise_var) if "noise_var" in free else noise_var,
    )
