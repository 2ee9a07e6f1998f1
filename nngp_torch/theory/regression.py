"""Predictions of the infinitely wide network: Bayesian, and after gradient flow."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arguments import AccuracyError, as_list, finite_number, positive_number
from ..inputs import as_float64, as_inputs, distinct_rows, first_places
from ..networks.network import Network, prepared
from ..transforms import check_values, is_transformed, only_to_order
from .api import kernel, limit_of, ntk, to_readout
from .limit import as_scalar
from .recomputed import Part, with_derivatives

_MEAN_TOLERANCE = 1e-4  # of the targets' size
_NULL = 1e-12  # eigenvalues below this share of the largest are rounding


@dataclass(frozen=True)
class Posterior:
    mean: Tensor  # [test] or [test, outputs], like the targets
    variance: Tensor  # [test], without noise, shared by all outputs
    log_evidence: Tensor  # summed over outputs


def _targets(y_train: Any, x: Tensor) -> Tensor:
    y = as_float64("y_train", y_train).to(x.device)
    if y.ndim not in (1, 2) or len(y) != len(x) or not y.numel():
        raise ValueError(
            f"y_train must have shape [{len(x)}] or [{len(x)}, outputs]; got {list(y.shape)}"
        )
    return y


def _once_each(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Without noise, a repeated example says nothing new."""
    _, index = distinct_rows(x.detach())
    if index is None:
        return x, y
    first = first_places(index)
    if not torch.allclose(y, y[first[index]], rtol=1e-12, atol=0):
        raise ValueError("y_train gives one input two different targets, which needs noise_var > 0")
    return x[first], y[first]


def _ill_conditioned(why: str) -> AccuracyError:
    return AccuracyError(
        f"noise_var is too small: the training kernel is singular, {why}; raise it"
    )


def condition(
    train: Tensor, cross: Tensor, prior: Tensor, y: Tensor, noise: Any, rounding: float
) -> Posterior:
    """The GP posterior from covariances [P, P], [P, T] and [T], known to a relative `rounding`."""
    covariance = train.clone()
    covariance.diagonal().add_(noise)
    both = torch.cat([y.reshape(len(y), -1), cross], 1)
    outputs, size = both.shape[1] - len(prior), covariance.diagonal().max().detach()
    factor, info = torch.linalg.cholesky_ex(covariance)
    pivots = factor.diagonal()
    if not info and (pivots.square() > 100 * _NULL * covariance.diagonal()).all():
        white = torch.linalg.solve_triangular(factor, both, upper=False)
        log_determinant = 2 * pivots.log().sum()

        def weights(part: Tensor) -> Tensor:
            return torch.linalg.solve_triangular(factor.T, part, upper=True)
    else:
        values, vectors = torch.linalg.eigh(covariance)
        kept = values > _NULL * values[-1]
        outside = (vectors[:, ~kept].T @ both).norm(dim=0)
        if (outside[:outputs] > 1e-7 * y.norm()).any():
            raise _ill_conditioned("and no function of this network fits y_train exactly")
        if (outside[outputs:] > 1e-10 * (size * prior).sqrt()).any():
            raise _ill_conditioned("to rounding, in directions that the predictions need")
        basis = vectors[:, kept] * values[kept].rsqrt()
        white, log_determinant = basis.T @ both, values[kept].log().sum()

        def weights(part: Tensor) -> Tensor:
            return basis @ part

    targets, tests = white[:, :outputs], white[:, outputs:]
    with torch.no_grad():  # a change δ of the kernel moves the mean by (K⁻¹k)ᵀ δ (K⁻¹y)
        slack = rounding * size * weights(targets).norm(dim=0).max() / _MEAN_TOLERANCE
        allowed = y.abs().max()
        if (
            not slack * (prior.max() / noise).sqrt() <= allowed
            and slack * weights(tests).norm(dim=0).max() > allowed
        ):
            raise _ill_conditioned("or so nearly that rounding would decide the predictions")
    evidence = targets.square().sum() + outputs * (
        log_determinant + len(white) * math.log(2 * math.pi)
    )
    mean = (tests.T @ targets).reshape(len(prior), *y.shape[1:])
    return Posterior(mean, (prior - tests.square().sum(0)).clamp(min=0), -evidence / 2)


def kernel_rounding(net: Network) -> float:
    """The typical error of a kernel entry, which is far below its bound."""
    return 1e-15 if all(layer.activation.closed_form for layer in net.layers) else 1e-12


def posterior(
    net: Network, x_train: Any, y_train: Any, x_test: Any, noise_var: Any = 0.0
) -> Posterior:
    """The Bayesian posterior of the readout. Each output is an independent Gaussian process.

    For a singular kernel, the evidence is the density on the space of targets that it allows.
    """
    net, x = prepared(net, x_train, "x_train")
    y = _targets(y_train, x)
    if is_transformed():
        return _on_plain_tensors(net, x, y, x_test, noise_var)
    if not positive_number("noise_var", noise_var, or_zero=True):
        x, y = _once_each(x, y)
    limit, split = limit_of(net, x, x_test, ("x_train", "x_test"))
    cross, prior = (
        to_readout(net, k) for k in (limit.kernels(False, split)[0], limit.diagonal(len(x)))
    )
    return condition(kernel(net, x, readout=True), cross, prior, y, noise_var, kernel_rounding(net))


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


def gradient_flow(
    net: Network, x_train: Any, y_train: Any, x_test: Any, time: Any = math.inf
) -> Tensor:
    """The mean prediction after gradient flow on Σ (f − y)² / 2P, for one time or a list of them."""
    net, x = prepared(net, x_train, "x_train")
    y = _targets(y_train, x)
    numbers = [each if each == math.inf else finite_number("time", each) for each in as_list(time)]
    times = x.new_tensor(numbers).reshape(np.shape(time))
    if not (times >= 0).all():
        raise ValueError(f"time must be zero or positive, or a list of such times; got {time!r}")
    limit, split = limit_of(net, x, x_test, ("x_train", "x_test"))
    cross, (values, vectors) = limit.tangent(split), torch.linalg.eigh(ntk(net, x))
    # Autograd through eigenvectors fails where eigenvalues meet.
    cross = cross + only_to_order(0, "gradient_flow has no gradients; detach its inputs", cross)
    kept = values > _NULL * values[-1]
    lost = (vectors[:, ~kept].T @ cross).norm() > 1e-8 * cross.norm()
    if lost and times.max() * _NULL * values[-1] / len(x) > 1:
        raise AccuracyError(
            "time is too long: the NTK is singular to rounding, so use an earlier time"
        )
    values, vectors = values[kept], vectors[:, kept]
    learned = -torch.expm1(-times[..., None] * values / len(x)) / values
    mean = (cross.T @ vectors * learned[..., None, :]) @ (vectors.T @ y.reshape(len(y), -1))
    return mean if y.ndim == 2 else mean[..., 0]
