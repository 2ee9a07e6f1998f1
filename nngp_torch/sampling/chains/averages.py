"""Averages over the chains' states, with errors from the spread between long batches of them."""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...inputs import mirrored
from ...primitives.streams import Stream
from ..accumulators import Moments
from .problem import ChainProblem
from .readout import Readout

_MONITORED_INPUTS, _MONITORED_OUTPUTS = 8, 2
_FUNCTIONS_OF_A_STATE = 8
LEAST_BATCHES = 8  # in each chain


class Estimate(NamedTuple):
    """A posterior average, and its Monte Carlo error."""

    value: Tensor
    stderr: Tensor


class Summary(NamedTuple):
    """One batch's estimates."""

    mean: Tensor  # [chains, T, outputs]
    variance: Tensor  # without noise, [chains, T, outputs]
    kernels: Tensor  # [chains, L, P, P]
    covariance: Tensor  # [chains, outputs, T, T], with T = 0 unless it was asked for


def _some(count: int, most: int) -> slice:
    return slice(0, count, math.ceil(count / most))


class Batch:
    """Sums [chains, ...] over consecutive states, and the traces of some quantities."""

    def __init__(self, problem: ChainProblem, chains: int, y: Tensor) -> None:
        self._problem, self._y = problem, y
        tests, outputs, size = len(problem.test), y.shape[1], problem.kernel_inputs
        paired = tests if problem.covariance else 0
        self._layers = problem.chain.observed[1:]
        self.sums = {
            "mean": y.new_zeros(chains, tests, outputs),
            "square": y.new_zeros(chains, tests, outputs),
            "kernels": y.new_zeros(len(self._layers), chains, size, size).transpose(0, 1),
            "products": y.new_zeros(chains, outputs, paired, paired),
        }
        self.traces: list[Tensor] = []  # [chains, quantities] for each state
        self.functions: list[Tensor] = []  # [draws, T, outputs], with the covariance

    def add(self, activations: list[Tensor], features: Tensor, stream: Stream) -> None:
        """One state of every chain: its layers 1 … M and the readout's features, on all inputs."""
        problem, y, points = self._problem, self._y, len(self._y)
        readout = Readout(features[:, :points], y, problem.noise_var)
        mean, variance, covariance = readout.predict(features[:, points:], problem.covariance)
        self.sums["mean"] += mean
        self.sums["square"] += mean.square() + variance[..., None]
        if covariance is not None:
            self.sums["products"] += covariance[:, None] + mean.mT[..., None] * mean.mT[:, :, None]
            drawn = readout.functions(features[:, points:], _FUNCTIONS_OF_A_STATE, stream)
            self.functions.append(drawn.flatten(0, 1))
        for place, layer in enumerate(self._layers):
            a = activations[layer - 1][:, : problem.kernel_inputs]
            self.sums["kernels"][:, place].baddbmm_(a, a.mT, alpha=1 / a.shape[2])

        tests = _some(len(problem.test), _MONITORED_INPUTS)
        monitored = [
            readout.energy()[:, None],
            mean[:, tests, _some(y.shape[1], _MONITORED_OUTPUTS)].flatten(1),
            variance[:, tests],
        ]
        for a in (each[:, :points] for each in activations):
            # Each kernel's trace, its part along the targets, and a few entries.
            monitored.append(a.square().mean((1, 2))[:, None])
            monitored.append((y.T @ a).square().mean((1, 2))[:, None])
            monitored.append((a[:, _some(points, 3)] * a[:, -1:]).mean(2))
        self.traces.append(torch.cat(monitored, 1))

    def extended(self, later: "Batch") -> "Batch":
        for name, values in later.sums.items():
            self.sums[name] += values
        self.traces += later.traces
        self.functions += later.functions
        return self


def coarsened(batches: list[Batch]) -> list[Batch]:
    """Fewer and longer ones, once there are enough. The first goes, so the warm-up grows with the run."""
    if len(batches) <= 2 * LEAST_BATCHES:
        return batches
    return [first.extended(second) for first, second in zip(batches[1::2], batches[2::2])]


def traces_of(batches: list[Batch]) -> np.ndarray:
    """[quantities, chains, states]."""
    states = torch.stack([state for batch in batches for state in batch.traces])
    return states.permute(2, 1, 0).cpu().numpy()


class Averages:
    """Each batch of each chain gives a nearly independent estimate of the posterior's numbers.

    It takes over the batches' memory. `first_kernel` is K⁰.
    """

    def __init__(self, batches: list[Batch], first_kernel: Tensor, effective_draws: float) -> None:
        states, count = len(batches[0].traces), len(batches) * len(batches[0].traces[0])
        # Their spread understates the error twice over: neighbouring batches are correlated, by half
        # the autocorrelation time over their length, and so few of them give Student's variance.
        correlation = min(0.5, count / effective_draws / 2)
        self._widening = math.sqrt((count - 1) / (count - 3) / (1 - correlation))
        means = [{name: total.div_(states) for name, total in b.sums.items()} for b in batches]
        overall = torch.cat([each["mean"] for each in means]).mean(0)
        self._first_kernel, self._batches = first_kernel, []
        for each in means:
            # Second moments about the overall mean are linear in the sums, as `of` needs.
            lever = each["mean"] - overall / 2
            variance, covariance = each["square"] - 2 * overall * lever, each["products"]
            if covariance.numel():
                crossed = overall.T[..., None] * lever.mT[:, :, None]
                covariance -= crossed + crossed.mT
            self._batches.append(Summary(each["mean"], variance, each["kernels"], covariance))

    def of(self, linear: Callable[[Summary], Tensor]) -> Estimate:
        """Of a linear function, from a batch's numbers [chains, ...] to values [chains, ...].

        A batch has an axis for the outputs, and its kernels are those of layers 1 … L.
        """
        moments = reduce(Moments.merge, (Moments.of(linear(each)) for each in self._batches))
        return Estimate(moments.mean, self._widening * moments.stderr)

    def rows(self, linear: Callable[[Summary], Tensor]) -> Tensor:
        """The estimates [batches × chains, ...] whose mean and standard error `of` gives."""
        rows = torch.cat([linear(each) for each in self._batches])
        return rows.mean(0).lerp(rows, self._widening)

    def kernels(self) -> Estimate:
        """K⁰ … Kᴸ."""
        value, stderr = self.of(lambda batch: batch.kernels)
        first = self._first_kernel[None]
        return Estimate(
            mirrored(torch.cat([first, value])), mirrored(torch.cat([0 * first, stderr]))
        )
