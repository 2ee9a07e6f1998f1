"""Averages over the chains' states, with errors from the spread between long batches of them."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .problem import ChainProblem
from .readout import Readout

_MONITORED_INPUTS, _MONITORED_OUTPUTS = 8, 2
LEAST_BATCHES = 8  # in each chain


@dataclass(frozen=True)
class Summary:
    """A posterior's numbers, or their standard errors."""

    mean: Tensor  # [T] or [T, outputs], like the targets
    variance: Tensor  # without noise, in the shape of the mean
    kernels: Tensor  # [L+1, P, P]
    covariance: Tensor | None  # [T, T] or [outputs, T, T]


def _some(count: int, most: int) -> slice:
    return slice(0, count, math.ceil(count / most))


class Batch:
    """Sums [chains, ...] over consecutive states, and the traces of some quantities."""

    def __init__(self, problem: ChainProblem, chains: int, y: Tensor) -> None:
        self._problem, self._y = problem, y
        tests, outputs, size = len(problem.test), y.shape[1], problem.kernel_inputs
        self._layers = problem.chain.observed[1:]
        self.sums = {
            "mean": y.new_zeros(chains, tests, outputs),
            "square": y.new_zeros(chains, tests, outputs),
            "kernels": y.new_zeros(len(self._layers), chains, size, size).transpose(0, 1),
        }
        if problem.covariance:
            self.sums["products"] = y.new_zeros(chains, outputs, tests, tests)
        self.traces: list[Tensor] = []  # [chains, quantities] for each state

    def add(self, activations: list[Tensor], features: Tensor) -> None:
        """One state of every chain: its layers 1 … M and the readout's features, on all inputs."""
        problem, y, points = self._problem, self._y, len(self._y)
        readout = Readout(features[:, :points], y, problem.noise_var)
        mean, variance, covariance = readout.predict(features[:, points:], problem.covariance)
        self.sums["mean"] += mean
        self.sums["square"] += mean.square() + variance[..., None]
        if covariance is not None:
            self.sums["products"] += covariance[:, None] + mean.mT[..., None] * mean.mT[:, :, None]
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


def _mean_and_error(parts: list[Tensor], states: int) -> tuple[Tensor, Tensor]:
    """From each batch's sums [chains, ...] over so many states."""
    count = len(parts) * len(parts[0])
    mean = torch.stack([part.sum(0) for part in parts]).sum(0) / count
    size = mean.abs().amax().clamp(min=1e-300)  # a deep kernel's square may leave float64's range
    squares = torch.stack([((part - mean) / size).square_().sum(0) for part in parts]).sum(0)
    return mean / states, (squares / (count * (count - 1))).sqrt() * size / states


def summarised(batches: list[Batch], first_kernel: Tensor) -> tuple[Summary, Summary]:
    """The estimates and their errors, with an axis for the outputs. `first_kernel` is K⁰."""
    states, sums = len(batches[0].traces), [batch.sums for batch in batches]
    mean, mean_error = _mean_and_error([each["mean"] for each in sums], states)
    # Second moments about the overall mean are linear in the sums, and so have the same kind of error.
    variance, variance_error = _mean_and_error(
        [each["square"] - 2 * mean * each["mean"] + states * mean.square() for each in sums], states
    )
    covariance = covariance_error = None
    if "products" in sums[0]:
        crossed = (mean.T[..., None] * (each["mean"] - states * mean / 2).mT[:, :, None] for each in sums)
        centred = [each["products"] - cross - cross.mT for each, cross in zip(sums, crossed)]
        covariance, covariance_error = _mean_and_error(centred, states)
    kernels, errors = [first_kernel], [torch.zeros_like(first_kernel)]
    for layer in range(sums[0]["kernels"].shape[1]):
        kernel, error = _mean_and_error([each["kernels"][:, layer] for each in sums], states)
        kernels.append(kernel)
        errors.append(error)
    return (
        Summary(mean, variance.clamp(min=0), torch.stack(kernels), covariance),
        Summary(mean_error, variance_error, torch.stack(errors), covariance_error),
    )
