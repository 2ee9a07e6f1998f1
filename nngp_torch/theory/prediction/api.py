"""Predictions of the infinitely wide network: Bayesian, and after gradient flow."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...arguments import as_list, finite_number, flag, positive_number
from ...inputs import Values, as_float64, distinct_rows, first_places, require_same_rows
from ...memory import require_memory
from ...networks.network import Inputs, Network, prepared
from ...networks.program.program import Program
from ...torch_settings import in_any_mode
from ...transforms import check_values, is_transformed, only_to_order
from ..limit.api import problem_of
from ..limit.matrices import Limit, as_scalar
from ..limit.recomputed import Part, with_derivatives
from .conditioning import Conditioned
from .flow import Flow
from .results import Posterior, Prediction
from .rounding import is_nearly_noiseless, kernel_rounding, tangent_rounding, zeros_are_exact


class Task(NamedTuple):
    program: Program
    x: Tensor
    y: Tensor
    test: Tensor


def checked_task(net: Network, x_train: Inputs, y_train: Values, x_test: Inputs) -> Task:
    if x_test is None:
        raise ValueError("x_test must be an array of inputs; got None")
    program, both, split = problem_of(net, x_train, x_test, ("x_train", "x_test"))
    # Not a slice of `both`, so that a derivative in x_test isn't taken for one in x_train.
    x = prepared(net, x_train, "x_train")[1]
    y = as_float64("y_train", y_train).to(x.device)
    if y.ndim not in (1, 2) or len(y) != len(x) or not y.numel():
        raise ValueError(
            f"y_train must have shape [{len(x)}] or [{len(x)}, outputs]; got {list(y.shape)}"
        )
    require_same_rows(x_train, y_train, ("x_train", "y_train"))
    return Task(program, x, y, both[split:])


def once_each(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Without noise, a repeated example says nothing new. Its copies share the targets' derivative."""
    _, index = distinct_rows(x.detach())
    if index is None:
        return x, y
    first = first_places(index)
    if not torch.allclose(y, y[first[index]], rtol=1e-12, atol=0):
        raise ValueError("y_train gives one input two different targets, which needs noise_var > 0")
    copies = index.bincount().reshape(-1, *[1] * (y.ndim - 1))
    return x[first], torch.zeros_like(y[first]).index_add(0, index, y) / copies


def _refusing_derivatives(*tensors: Tensor) -> Tensor:
    """A zero for a singular posterior, which jumps when one of these raises the kernel's rank."""
    why = (
        "the training kernel is singular, as with a repeated example, so the posterior has no "
        "derivative in x_train, noise_var or a variance that is 0; raise noise_var"
    )
    return only_to_order(0, why, *tensors)


@in_any_mode
def posterior(
    net: Network,
    x_train: Inputs,
    y_train: Values,
    x_test: Inputs,
    noise_var: Tensor | float = 0.0,
    *,
    covariance: bool = False,
) -> Posterior:
    """The Bayesian posterior of the readout. Each output is an independent Gaussian process.

    x_train, x_test: P and T inputs, in the shape that `net` takes.
    y_train: [P] or [P, outputs].
    noise_var: the variance of the targets' noise; a tensor gets derivatives.
    covariance: whether to give that of the test inputs, [T, T], which `.sample` needs.

    For a singular kernel, the evidence is the density on the space of targets that it allows.
    Raises `AccuracyError` where rounding could move the mean by 1e-4 of the targets.
    """
    task = checked_task(net, x_train, y_train, x_test)
    if flag("covariance", covariance):
        require_memory(
            32 * len(task.test) ** 2, task.x.device, "x_test, or leave out the covariance"
        )
    if is_transformed():
        return _on_plain_tensors(task, noise_var, covariance)
    return _posterior(task, noise_var, covariance)


def _test_priors(
    program: Program, x: Tensor, test: Tensor, covariance: bool, tightest: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The readout's covariances [P, T], its variances [T], and if asked its covariances [T, T]."""
    both = Limit(program, torch.cat([x, test]), tightest)
    among_tests = Limit(program, test, tightest).kernel(readout=True) if covariance else None
    return both.kernel(len(x), readout=True), both.readout_variances(len(x)), among_tests


def _posterior(task: Task, noise_var: Tensor | float, covariance: bool) -> Posterior:
    program, x, y, test = task
    noise = positive_number("noise_var", noise_var, or_zero=True)
    noise_tensor = as_scalar(noise_var, x)
    zero_variances = [as_scalar(each, x) for each in program.tensors if each == 0]
    if_singular = partial(_refusing_derivatives, x, noise_tensor, *zero_variances)
    if not noise and program.inputs_are_separate:
        x, y = once_each(x, y)
    tightest = is_nearly_noiseless(program, x, noise)
    given = Conditioned(
        Limit(program, x, tightest).kernel(readout=True),
        y.reshape(len(y), -1),
        noise_tensor,
        kernel_rounding(program),
        partial(zeros_are_exact, program=program, x=x, tangent=False),
    )
    fit = given.at(*_test_priors(program, x, test, covariance, tightest))
    if given.is_singular or len(x) < len(task.x):
        fit = fit.with_zero_added(if_singular())
    return fit if y.ndim == 2 else replace(fit, mean=fit.mean[:, 0])


def _on_plain_tensors(task: Task, noise_var: Tensor | float, covariance: bool) -> Posterior:
    """`posterior` inside `torch.func`, where its branches on values couldn't run."""
    program, x, y, test = task

    def flat(x: Tensor, y: Tensor, test: Tensor, noise: Tensor, *tensors: Tensor) -> Tensor:
        fit = _posterior(Task(program.with_tensors(tensors), x, y, test), noise, covariance)
        parts = fit.mean, fit.variance, fit.log_evidence, fit.covariance
        return torch.cat([part.flatten() for part in parts if part is not None])

    check_values(partial(positive_number, or_zero=True), "noise_var", noise_var)
    scalars = [as_scalar(each, x) for each in (noise_var, *program.tensors)]
    result = with_derivatives(flat, lambda: [Part((...,), flat)], [x, y, test, *scalars])
    count = len(test)
    sizes = [count * y[0].numel(), count, 1, count**2 if covariance else 0]
    mean, variance, evidence, entries = result.split(sizes)
    matrix = entries.reshape(count, count) if covariance else None
    return Posterior(mean.reshape(count, *y.shape[1:]), variance, evidence[0], covariance=matrix)


@in_any_mode
def gradient_flow(
    net: Network,
    x_train: Inputs,
    y_train: Values,
    x_test: Inputs,
    time: Values = math.inf,
    ridge: float = 0.0,
    *,
    variance: bool = False,
    covariance: bool = False,
) -> Tensor | Prediction:
    """The mean prediction [*times, T] or [*times, T, outputs] of networks trained by gradient flow.

    The loss is (Σ (f − y)² + ridge |θ − θ₀|²) / 2P, for parameters θ that start at θ₀ ~ N(0, 1).

    time: one, or a list of them.
    ridge: it is added to the diagonal of the training inputs' NTK.
    variance: if true, the result is a `Prediction`, with `.mean`, and `.variance` [*times, T] over θ₀.
    covariance: the same, and with `.covariance` [*times, T, T] and `.sample`.

    The other arguments are those of `posterior`. Raises `AccuracyError` where rounding could move
    the mean by 1e-4 of the targets, or the variance by 1e-4 of the prior's.
    """
    program, x, y, test = checked_task(net, x_train, y_train, x_test)
    numbers = [each if each == math.inf else finite_number("time", each) for each in as_list(time)]
    if not numbers or min(numbers) < 0:
        raise ValueError(f"time must be zero or positive, or a list of such times; got {time!r}")
    ridge = positive_number("ridge", ridge, or_zero=True)
    if flag("covariance", covariance):
        require_memory(32 * len(numbers) * len(test) ** 2, x.device, "x_test or the times")
    alone = Limit(program, x, tightest=True)
    train = alone.tangent()
    cross = Limit(program, torch.cat([x, test]), tightest=True).tangent(len(x))
    # Autograd through eigenvectors fails where eigenvalues meet.
    no_gradients = only_to_order(0, "gradient_flow has no gradients; detach its inputs", cross)
    nullity = partial(zeros_are_exact, program=program, x=x, tangent=True)
    flow = Flow(train, cross + no_gradients, ridge, tangent_rounding(program, x, test), nullity)
    durations, times = x.new_tensor(numbers) / len(x), np.shape(time)
    targets = y.reshape(len(y), -1)
    if not flag("variance", variance) and not covariance:
        return flow.means(durations, targets).reshape(*times, -1, *y.shape[1:])
    priors = alone.kernel(readout=True), *_test_priors(program, x, test, covariance, tightest=True)
    found = flow.ensemble(durations, targets, kernel_rounding(program), *priors)
    matrices = found.covariance
    return Prediction(
        found.mean.reshape(*times, -1, *y.shape[1:]),
        found.variance.reshape(*times, -1),
        covariance=None if matrices is None else matrices.reshape(*times, len(test), -1),
    )
