"""Predictions of the infinitely wide network: Bayesian, and after gradient flow."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...arguments import as_list, finite_number, positive_number
from ...inputs import (
    as_float64,
    as_inputs,
    distinct_rows,
    first_places,
    require_same_rows,
    with_columns_of,
)
from ...networks.network import Network, prepared
from ...torch_settings import in_any_mode
from ...transforms import check_values, is_transformed, only_to_order
from ..limit.api import kernel, limit_of, ntk, to_readout
from ..limit.matrices import as_scalar
from ..limit.recomputed import Part, with_derivatives
from .conditioning import Posterior, condition, flow
from .rounding import exact_nullity, kernel_rounding, tangent_rounding

_NAMES = ("x_train", "x_test")


def _training_set(net: Network, x_train: Any, y_train: Any) -> tuple[Network, Tensor, Tensor]:
    net, x = prepared(net, x_train, "x_train")
    y = as_float64("y_train", y_train).to(x.device)
    if y.ndim not in (1, 2) or len(y) != len(x) or not y.numel():
        raise ValueError(
            f"y_train must have shape [{len(x)}] or [{len(x)}, outputs]; got {list(y.shape)}"
        )
    require_same_rows(x_train, y_train, ("x_train", "y_train"))
    return net, x, y


def _once_each(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Without noise, a repeated example says nothing new."""
    _, index = distinct_rows(x.detach())
    if index is None:
        return x, y
    first = first_places(index)
    if not torch.allclose(y, y[first[index]], rtol=1e-12, atol=0):
        raise ValueError("y_train gives one input two different targets, which needs noise_var > 0")
    return x[first], y[first]


@in_any_mode
def posterior(
    net: Network, x_train: Any, y_train: Any, x_test: Any, noise_var: Any = 0.0
) -> Posterior:
    """The Bayesian posterior of the readout. Each output is an independent Gaussian process.

    For a singular kernel, the evidence is the density on the space of targets that it allows.
    """
    net, x, y = _training_set(net, x_train, y_train)
    x_test = with_columns_of(x_train, x_test, _NAMES)
    if is_transformed():
        return _on_plain_tensors(net, x, y, x_test, noise_var)
    noise = positive_number("noise_var", noise_var, or_zero=True)
    if not noise:
        x, y = _once_each(x, y)
    limit, split = limit_of(net, x, x_test, _NAMES)
    cross, prior = (
        to_readout(net, k) for k in (limit.kernels(False, split)[0], limit.diagonal(len(x)))
    )
    fit = condition(
        kernel(net, x, readout=True),
        cross,
        prior,
        y.reshape(len(y), -1),
        as_scalar(noise_var, x) if isinstance(noise_var, Tensor) else noise,
        kernel_rounding(net),
        partial(exact_nullity, net, x, tangent=False),
    )
    return fit if y.ndim == 2 else replace(fit, mean=fit.mean[:, 0])


def _on_plain_tensors(net: Network, x: Tensor, y: Tensor, x_test: Any, noise_var: Any) -> Posterior:
    """`posterior` inside `torch.func`, where its branches on values couldn't run."""

    def flat(x: Tensor, y: Tensor, test: Tensor, noise: Tensor, *variances: Tensor) -> Tensor:
        fit = posterior(net.with_variances(*variances), x, y, test, noise)
        return torch.cat([fit.mean.flatten(), fit.variance, fit.log_evidence[None]])

    check_values(partial(positive_number, or_zero=True), "noise_var", noise_var)
    test = as_inputs("x_test", x_test, net.input_axes).to(x.device)
    scalars = [as_scalar(each, x) for each in (noise_var, *net.variances)]
    result = with_derivatives(flat, lambda: [Part((...,), flat)], [x, y, test, *scalars])
    mean, variance, evidence = result.split([len(test) * y[0].numel(), len(test), 1])
    return Posterior(mean.reshape(len(test), *y.shape[1:]), variance, evidence[0])


@in_any_mode
def gradient_flow(
    net: Network, x_train: Any, y_train: Any, x_test: Any, time: Any = math.inf
) -> Tensor:
    """The mean prediction after gradient flow on Σ (f − y)² / 2P, for one time or a list of them.

    Raises `AccuracyError` where rounding could move it by 1e-4 of the targets.
    """
    net, x, y = _training_set(net, x_train, y_train)
    numbers = [each if each == math.inf else finite_number("time", each) for each in as_list(time)]
    times = x.new_tensor(numbers)
    if not numbers or not (times >= 0).all():
        raise ValueError(f"time must be zero or positive, or a list of such times; got {time!r}")
    test = as_inputs("x_test", with_columns_of(x_train, x_test, _NAMES), net.input_axes)
    limit, split = limit_of(net, x, test, _NAMES)
    cross = limit.tangent(split)
    # Autograd through eigenvectors fails where eigenvalues meet.
    cross = cross + only_to_order(0, "gradient_flow has no gradients; detach its inputs", cross)
    mean = flow(
        ntk(net, x),
        cross,
        y.reshape(len(y), -1),
        times / len(x),
        tangent_rounding(net, x, test.to(x.device)),
        partial(exact_nullity, net, x, tangent=True),
    )
    return mean.reshape(*np.shape(time), -1, *y.shape[1:])
