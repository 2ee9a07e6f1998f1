"""`gradient_flow` and `posterior` against 120-digit arithmetic: right, or refused."""

import math

import mpmath as mp
import numpy as np
import pytest
import torch
from conftest import f64, normal_inputs

import nngp_torch as nngp
from nngp_torch.theory.prediction.conditioning import condition


def erf_moments(a, b, c):
    spread = (1 + 2 * a) * (1 + 2 * b)
    return 2 / mp.pi * mp.asin(2 * c / mp.sqrt(spread)), 4 / mp.pi / mp.sqrt(spread - 4 * c * c)


def relu_moments(a, b, c):
    angle = mp.acos(max(-1, min(1, c / mp.sqrt(a * b))))
    value = mp.sqrt(a * b) * mp.sin(angle) + (mp.pi - angle) * c
    return value / (2 * mp.pi), (mp.pi - angle) / (2 * mp.pi)


def sin_moments(a, b, c):
    return mp.exp(-(a + b) / 2) * mp.sinh(c), mp.exp(-(a + b) / 2) * mp.cosh(c)


MOMENTS = {
    "erf": erf_moments,
    "relu": relu_moments,
    "sin": sin_moments,
    "identity": lambda a, b, c: (c, 1),
}


def exact_entry(net, u, v):
    """The readout's covariance and its NTK."""
    weight, bias = net.weight_var, net.bias_var
    a, b, c = (weight * mp.fdot(p, q) / len(u) + bias for p, q in ((u, u), (v, v), (u, v)))
    tangent = c
    for layer in net.layers:
        moments = MOMENTS[layer.activation.name]
        value, slope = moments(a, b, c)
        a, b = (weight * moments(q, q, q)[0] + bias for q in (a, b))
        c = weight * value + bias
        tangent = c + weight * slope * tangent
    return c, tangent


def exact_means(net, x, y, test, times, tangent=True):
    """[times, test, outputs]. Eigenvalues below 1e-55 are the exact zeros."""
    with mp.workdps(120):
        train, cross = (
            mp.matrix(
                [[exact_entry(net, u, v)[tangent] for v in x.tolist()] for u in rows.tolist()]
            )
            for rows in (x, test)
        )
        values, vectors = mp.eigsy(train)
        tests, targets = cross * vectors, vectors.T * mp.matrix(y.tolist())
        means = []
        for time in times:
            gains = [-mp.expm1(-time * v / len(x)) / v if v > 1e-55 else 0 for v in values]
            means.append((tests * mp.diag(gains) * targets).tolist())
        return torch.from_numpy(np.array(means, dtype=float))


def line(points, reach=math.pi):
    return torch.linspace(-reach, reach, points, dtype=torch.float64)[:, None]


ERF = nngp.MLP(2, "erf", weight_var=2.25, bias_var=0.0025)
RELU = nngp.MLP(3, weight_var=2, bias_var=0.1)
CLOUD = normal_inputs(12, 3)
TIMES = [0, 1, 1e3, 1e6, 1e9, 1e11, 1e13, 1e16, math.inf]
PROBLEMS = {  # a network, its inputs, and the time up to which it must answer
    "smooth on a line": (ERF, line(26), 1e6),
    "few on a line": (ERF, line(8), math.inf),
    "sin": (nngp.MLP(1, "sin", bias_var=0.5), line(20, 1), 1e6),
    "nearly linear": (nngp.MLP(1, "erf"), 1e-4 * line(6) + 1e-5, 1e6),
    "tiny": (nngp.MLP(1, "erf"), f64([[1e-7], [2e-7]]), 1e6),
    "tiny weights": (nngp.MLP(1, "erf", weight_var=1e-9), f64([[1e-3], [2e-3]]), 1e6),
    "tiny beside others": (nngp.MLP(1, "sin"), f64([[1e-15], [1], [2]]), 1e6),
    "tiny beside a bias": (RELU, f64([[1e-16], [2e-16], [1]]), 1e3),
    "tiny without a bias": (nngp.MLP(1), f64([[1e-16, 0], [0, 1], [1, 1]]), 1e3),
    "repeats but for the last digit": (ERF, f64([[1], [1 + 1e-15], [2]]), 1e6),
    "relu": (RELU, CLOUD, math.inf),
    "relu on a line": (RELU, line(20), math.inf),
    "repeats": (RELU, CLOUD[[0, 1, 2, 3, 1, 1]], math.inf),
    "near repeats": (ERF, torch.cat([CLOUD, CLOUD[:1] + 1e-9]), 1e6),
    "linear": (nngp.MLP(2, "identity", bias_var=0.3), CLOUD, math.inf),
    "odd and mirrored": (nngp.MLP(2, "erf"), torch.cat([CLOUD[:5], -CLOUD[:5]]), math.inf),
    "relu without bias on a line": (nngp.MLP(2), line(10), math.inf),
    "opposite inputs": (nngp.MLP(1), torch.cat([CLOUD[:6], -CLOUD[:6]]), math.inf),
    "near repeats at a kink": (
        nngp.MLP(20, bias_var=1),
        torch.cat([CLOUD[:6], CLOUD[:1] + 1e-6]),
        1e3,
    ),
    "collapsed": (nngp.MLP(40, "erf", weight_var=0.3, bias_var=1), CLOUD[:4], 1e6),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_predictions_are_right_or_refused(name):
    net, x, answered = PROBLEMS[name]
    test, along = 0.3 * x[:3] + 0.5 * x[-3:], x[:, 0] / x.abs().max() * math.pi
    y = torch.stack([(5 * along).sin(), along, normal_inputs(len(x), 1, seed=5)[:, 0]], 1)
    for time, means in zip(TIMES, exact_means(net, x, y, test, TIMES)):
        for targets, expected in zip(y.T, means.T):
            try:
                found = nngp.gradient_flow(net, x, targets, test, time)
            except nngp.AccuracyError:
                assert time > answered
            else:
                assert (found - expected).abs().max() < 1e-4 * targets.abs().max()
    for targets, expected in zip(y.T, exact_means(net, x, y, test, [math.inf], False)[0].T):
        try:
            found = nngp.posterior(net, x, targets, test).mean
        except ValueError:
            assert name not in ("relu", "relu on a line", "few on a line")
        else:
            assert (found - expected).abs().max() < 1e-4 * targets.abs().max()


def test_an_answer_that_rounding_decides_is_refused():
    x, test = line(26), f64([[-0.31]])
    assert exact_means(ERF, x, (5 * x).sin(), test, [math.inf]) == pytest.approx(1.3559, abs=1e-4)
    with pytest.raises(nngp.AccuracyError, match=r"^time"):
        nngp.gradient_flow(ERF, x, (5 * x).sin(), test)


def test_a_numerical_kernel_is_not_taken_for_exactly_singular():
    x = line(100, 3)
    with pytest.raises(nngp.AccuracyError, match=r"^time"):
        nngp.gradient_flow(nngp.MLP(2, "tanh", bias_var=0.1), x, (9 * x).sin().sign(), [[0.1]])


def test_a_batch_with_a_singular_member_is_least_squares():
    features = normal_inputs(2 * 7, 6).view(2, 7, 6).clone()
    features[1, :, 3:] = 0
    kernels, y = features @ features.mT, normal_inputs(5, 2, seed=1)
    parts = kernels[:, :5, :5], kernels[:, :5, 5:], kernels.diagonal(dim1=1, dim2=2)[:, 5:]
    expected = features[:, 5:] @ torch.linalg.pinv(features[:, :5]) @ y
    assert torch.allclose(condition(*parts, y, 0.0, None).mean, expected)
    with pytest.raises(nngp.AccuracyError, match=r"^noise_var"):
        condition(*parts, y, 0.0, 1e-15)


def test_a_singular_posterior_has_gradients():
    def outputs(weight_var, test):
        net = nngp.MLP(1, "identity", weight_var=weight_var)
        fit = nngp.posterior(net, CLOUD, CLOUD @ f64([1, -2, 0.5]), test)
        return fit.mean, fit.log_evidence

    leaves = f64(1.5).requires_grad_(), normal_inputs(2, 3, seed=1).requires_grad_()
    assert torch.autograd.gradcheck(outputs, leaves)


def test_tiny_inputs_are_not_taken_for_dependent_ones():
    with pytest.raises(nngp.AccuracyError, match=r"^noise_var"):
        nngp.posterior(nngp.MLP(1, "erf"), [[1e-6], [2e-6]], [1, 2], [[1.0]])


SINGULAR = {
    "repeats": (ERF, CLOUD[[0, 1, 2, 1, 1]]),
    "linear": (nngp.MLP(1, "identity"), CLOUD[:5]),
}


@pytest.mark.parametrize("name", SINGULAR)
@pytest.mark.parametrize("way", ["autograd", "jacrev", "jacfwd"])
def test_derivatives_of_a_singular_posterior_are_those_of_little_noise_or_raise(name, way):
    net, x = SINGULAR[name]
    given = {"x_train": x, "y_train": x @ f64([1, -2, 0.5]), "x_test": CLOUD[-2:]}

    def slope(key, noise):
        arguments = given | {"noise_var": f64(noise)}

        def outputs(value):
            fit = nngp.posterior(net, **arguments | {key: value})
            return torch.cat([fit.mean, fit.variance, fit.log_evidence[None]])

        if way == "autograd":
            return torch.autograd.functional.jacobian(outputs, arguments[key])
        return getattr(torch.func, way)(outputs)(arguments[key])

    for key in ("y_train", "x_test"):
        assert torch.allclose(slope(key, 0), slope(key, 1e-8), atol=1e-5)
    for key in ("noise_var", "x_train"):
        with pytest.raises(ValueError, match="no derivative"):
            slope(key, 0)
