"""The Bayesian posterior: the Gaussian process's, or at a finite width by Markov chains."""

import math
from dataclasses import dataclass, field
from typing import overload

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..arguments import AccuracyError, flag, positive_number, whole_number
from ..display import KERNELS, Axes, Displayed
from ..inputs import distinct_rows, mirrored
from ..memory import require_memory
from ..networks.network import Inputs, Network, dense_chain
from ..options import MAX_SEED, MAX_WIDTH
from ..theory.prediction import api as limit
from ..theory.prediction.results import Posterior
from ..torch_settings import in_any_mode
from ..workers import exact_arithmetic, pick_device
from .chains.problem import EFFECTIVE_DRAWS, MAX_STEPS, ChainProblem
from .chains.running import ChainResult, run_chains

_WORTH_THREADS = 2**16  # activations of one network


@dataclass(frozen=True)
class FinitePosterior(Displayed):
    """A finite network's posterior at T test inputs, with Monte Carlo standard errors."""

    mean: Tensor  # [T] or [T, outputs], like the targets
    stderr: Tensor
    variance: Tensor  # without noise, in the shape of the mean
    variance_stderr: Tensor
    kernels: Tensor  # K⁰ … Kᴸ of the training inputs, [L+1, P, P]
    kernels_stderr: Tensor
    covariance: Tensor | None  # [T, T] or [outputs, T, T], if it was asked for
    covariance_stderr: Tensor | None
    functions: Tensor | None = field(repr=False)  # [draws, *mean.shape], with the covariance
    rhat: float  # the largest of the monitored quantities
    effective_draws: float  # the least of them

    def _axes(self) -> dict[str, Axes]:
        entries = ("input", "output")[: self.mean.ndim]
        pairs = (*entries[1:], "input", "input_2")
        return {
            **dict.fromkeys(("mean", "stderr", "variance", "variance_stderr"), entries),
            **dict.fromkeys(("kernels", "kernels_stderr"), KERNELS),
            **dict.fromkeys(("covariance", "covariance_stderr"), pairs),
            "functions": ("draw", *entries),
        }

    def sample(self, draws: int, seed: int = 0) -> Tensor:
        """Functions [draws, *mean.shape], chosen from `functions`. None repeats until all are used."""
        if self.functions is None:
            raise ValueError("samples need the covariance; pass covariance=True")
        draws = whole_number("draws", draws)
        require_memory(8 * draws * (self.mean.numel() + 1), self.mean.device, "draws")
        generator = np.random.default_rng(whole_number("seed", seed, low=0))
        order = np.resize(generator.permutation(len(self.functions)), draws)
        return self.functions[torch.from_numpy(order)]


@overload
def posterior(
    net: Network,
    x_train: Inputs,
    y_train: Tensor | ArrayLike,
    x_test: Inputs,
    noise_var: Tensor | float = ...,
    width: None = ...,
    covariance: bool = ...,
) -> Posterior: ...


@overload
def posterior(
    net: Network,
    x_train: Inputs,
    y_train: Tensor | ArrayLike,
    x_test: Inputs,
    noise_var: Tensor | float = ...,
    width: int = ...,
    covariance: bool = ...,
    *,
    effective_draws: int = ...,
    max_steps: int = ...,
    seed: int = ...,
    device: str | torch.device = ...,
) -> FinitePosterior: ...


@in_any_mode
def posterior(
    net: Network,
    x_train: Inputs,
    y_train: Tensor | ArrayLike,
    x_test: Inputs,
    noise_var: Tensor | float = 0.0,
    width: int | None = None,
    covariance: bool = False,
    *,
    effective_draws: int = EFFECTIVE_DRAWS,
    max_steps: int = MAX_STEPS,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> Posterior | FinitePosterior:
    """The Bayesian posterior of the readout.

    x_train, x_test: P and T inputs, in the shape that `net` takes.
    y_train: [P] or [P, outputs].
    noise_var: the variance of the targets' noise.
    width: N, or None for the infinitely wide network.
    covariance: whether to give that of the test inputs, [T, T], which `.sample` needs.

    Without a width, each output is an independent Gaussian process, and the result is differentiable.
    For a singular kernel, the evidence is the density on the space of targets that it allows. Raises
    `AccuracyError` where rounding could move the mean by 1e-4 of the targets.

    With a width, `net` is a dense chain with Gaussian weights, and P is at most 1,000. The result has
    every layer's posterior kernel [L+1, P, P], and Monte Carlo errors. Each output has its own variance.
    Markov chains run on `device` until their effective sample size is `effective_draws`. Raises
    `AccuracyError` if they can't mix in `max_steps` evaluations of the network each. `seed` is theirs.
    """
    if width is None or width == math.inf:
        return limit.posterior(net, x_train, y_train, x_test, noise_var, covariance=covariance)
    _, x, y, test = limit.checked_task(net, x_train, y_train, x_test)
    chain, _ = dense_chain(net, x_train, "a posterior at finite width", width)
    noise = positive_number("noise_var", noise_var, or_zero=True)
    index = None
    if not noise:
        index = distinct_rows(x.detach())[1]
        x, y = limit.once_each(x, y)
    problem = ChainProblem(
        chain,
        whole_number("width", width, high=MAX_WIDTH),
        x,
        y.reshape(len(y), -1),
        test,
        noise,
        effective_draws,
        max_steps,
        flag("covariance", covariance),
    )
    seed = whole_number("seed", seed, low=0, high=MAX_SEED)
    place = pick_device(x.device if x.is_cuda and device == "auto" else device)
    with exact_arithmetic(len(x) * sum(problem.widths) >= _WORTH_THREADS):
        result = run_chains(problem, seed, place)
    if not result.has_mixed:
        raise AccuracyError(
            f"the chains haven't mixed: {result.mixing}; they would need at least "
            f"{result.steps_needed:.1e} steps, so raise noise_var or max_steps, or scale the targets "
            "to the prior"
        )
    return _as_given(result, y, index)


def _as_given(result: ChainResult, y: Tensor, index: Tensor | None) -> FinitePosterior:
    """On the targets' device and in their shape. `index` puts repeated inputs back."""

    averages, shape = result.averages, (-1, *y.shape[1:])
    mean, stderr = (each.view(shape).to(y) for each in averages.of(lambda batch: batch.mean))
    variance, variance_stderr = (
        each.view(shape).to(y) for each in averages.of(lambda batch: batch.variance)
    )
    kernels, kernels_stderr = (
        (each if index is None else each[:, index][:, :, index]).to(y)
        for each in averages.kernels()
    )
    covariance = covariance_stderr = functions = None
    if result.functions is not None:
        functions = result.functions.reshape(-1, *mean.shape).to(y)
        covariance, covariance_stderr = (
            mirrored(each if y.ndim == 2 else each[0]).to(y)
            for each in averages.of(lambda batch: batch.covariance)
        )
    return FinitePosterior(
        mean=mean,
        stderr=stderr,
        variance=variance.clamp(min=0),
        variance_stderr=variance_stderr,
        kernels=kernels,
        kernels_stderr=kernels_stderr,
        covariance=covariance,
        covariance_stderr=covariance_stderr,
        functions=functions,
        rhat=result.mixing.rhat,
        effective_draws=result.mixing.effective_draws,
    )
