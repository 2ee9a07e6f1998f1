"""Choosing a network's variances and the noise by the evidence."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

import numpy as np
import scipy
import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...networks.network import Network
from ...networks.rescaled import rescaled
from .conditioning import Conditioned
from .process import Prior

# For targets of order one. weight_var is searched as a factor on the network's own.
_STARTS = {"weight_var": (1, 0.5, 2, 8), "bias_var": (0.1,), "noise_var": (0.3, 0.01)}
_BOUNDS = {"weight_var": (1e-4, 1e4), "bias_var": (1e-6, 1e4), "noise_var": (1e-8, 1e2)}
_LEAST_NOISE = 1e-7  # as a share of the kernel's mean diagonal; rounding never decides above it
_STEP = 1e-4  # in a variance's logarithm, for the kernel's slope
_ENOUGH = 1e-3  # nats that a step must gain, about
_MOST_EVALUATIONS = 60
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


class _Search:
    """The evidence as a function of the logarithms of the `free` variances."""

    def __init__(
        self, prior: Prior, x: Tensor, y: Tensor, noise_var: float, free: list[str]
    ) -> None:
        self._prior, self._x, self._y, self._noise_var, self._free = prior, x, y, noise_var, free
        self._kernel = lru_cache(1)(self._computed_kernel)  # the noise alone needs no new one
        size = float(y.square().mean()) or 1.0
        self._units = np.log([size if name == "noise_var" else 1.0 for name in free])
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

    def loss(self, logs: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus the log evidence of one target, and its gradient tr((α αᵀ − K⁻¹) dK) / 2.

        dK is a difference: it costs less than autograd, and exists at parallel inputs too.
        """
        count, slopes = self._y.numel(), np.zeros(len(logs))
        try:
            given, (here, kernel) = self._conditioned(logs), self.at(logs)
            in_kernel = (
                given.precision().mul_(-self._y.shape[1]).addmm_(given.weights, given.weights.T)
            )
            for place in reversed(range(len(logs))):  # the noise first, while its kernel is kept
                there, moved = self.at(logs + _STEP * (np.arange(len(logs)) == place))
                change = (there.noise_var - here.noise_var) * in_kernel.trace()
                if moved is not kernel:
                    change += torch.dot(in_kernel.T.flatten(), (moved - kernel).flatten())
                slopes[place] = float(change) / (2 * _STEP)
        except AccuracyError:  # worse than all so far, so that the search steps back
            return 1 - self._lowest / count, np.zeros(len(logs))
        return -float(given.log_evidence) / count, -slopes / count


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
    scipy.optimize.minimize(
        search.loss,
        search.best,
        jac=True,
        method="L-BFGS-B",
        bounds=[np.log(_BOUNDS[name]) for name in free],
        options={
            "maxfun": _MOST_EVALUATIONS,
            "ftol": _ENOUGH / y.numel(),
            "gtol": _ENOUGH / y.numel(),
        },
    )
    found = search.at(search.best)[0]
    return Variances(
        _rounded(found.weight_factor),
        found.bias_var and _rounded(found.bias_var),
        _rounded(found.noise_var) if "noise_var" in free else noise_var,
    )
