import math
import os

import numpy as np
import pytest
import torch
from conftest import f64, findings, normal_inputs, nothing_fails, reference
from scipy import integrate, stats
from sklearn.datasets import load_digits

import nngp_torch as nngp

NET = nngp.MLP(2, weight_var=2, bias_var=0.1)
X, TEST, Y = normal_inputs(6, 3), normal_inputs(4, 3, seed=1), normal_inputs(6, 2, seed=2)


def test_a_linear_network_is_ridge_regression(device):
    result = nngp.posterior(nngp.MLP(2, "identity"), X.to(device), Y, TEST, noise_var=0.3)
    covariance = torch.linalg.inv(X.T @ X / 0.3 + 3 * torch.eye(3))
    assert torch.allclose(result.mean.cpu(), TEST @ covariance @ X.T @ Y / 0.3)
    assert torch.allclose(result.variance.cpu(), ((TEST @ covariance) * TEST).sum(1))
    law = stats.multivariate_normal(cov=X @ X.T / 3 + 0.3 * torch.eye(6, dtype=X.dtype))
    assert result.log_evidence.item() == pytest.approx(law.logpdf(Y.T).sum())


def test_a_repeated_point_counts_once():
    once, order = nngp.posterior(NET, X, Y[:, 0], X), [0, 1, 2, 3, 4, 5, 2]
    twice = nngp.posterior(NET, X[order], Y[order, 0], X)
    assert torch.allclose(twice.mean, Y[:, 0])
    assert torch.allclose(twice.log_evidence, once.log_evidence)
    assert 0 <= twice.variance.min() <= twice.variance.max() < 1e-12
    with pytest.raises(ValueError, match="two different targets"):
        nngp.posterior(NET, X[[0, 0]], [1.0, 2.0], TEST)


def test_singular_kernels_give_the_answer_or_say_why():
    linear, weights = nngp.MLP(1, "identity"), f64([1, -2, 0.5])
    assert torch.allclose(nngp.posterior(linear, X, X @ weights, TEST).mean, TEST @ weights)
    with pytest.raises(nngp.AccuracyError, match=r"^noise_var"):
        nngp.posterior(linear, X, Y, TEST)
    grid = torch.linspace(-1, 1, 40)[:, None]
    with pytest.raises(nngp.AccuracyError, match=r"^noise_var"):
        nngp.posterior(nngp.MLP(1, "erf", bias_var=1), grid, grid.sin(), [[3.0]])


def test_the_posterior_is_differentiable():
    def outputs(weight_var, noise_var, test):
        result = nngp.posterior(nngp.MLP(2, "erf", weight_var=weight_var), X, Y, test, noise_var)
        return result.mean, result.variance, result.log_evidence

    leaves = [t.requires_grad_() for t in (f64(1.5), f64(0.1), TEST.clone())]
    assert torch.autograd.gradcheck(outputs, leaves, fast_mode=True)


def test_gradient_flow_solves_its_equation():
    tangent, y = nngp.ntk(NET, torch.cat([X, TEST]), X).numpy(), Y[:, 0].numpy()
    path = integrate.solve_ivp(
        lambda _, f: tangent @ (y - f[:6]) / 6,
        (0, 5),
        np.zeros(10),
        t_eval=[0, 0.5, 5],
        rtol=1e-9,
        atol=1e-11,
    )
    assert np.allclose(nngp.gradient_flow(NET, X, y, TEST, [0, 0.5, 5]), path.y[6:].T, atol=1e-7)
    assert torch.allclose(nngp.gradient_flow(NET, X, Y, X, math.inf), Y)


@pytest.mark.skipif("NNGP_MNIST" not in os.environ, reason="needs the 5,000-image MNIST subset")
@pytest.mark.parametrize("case", reference("regression"), ids=lambda case: str(case["train"]))
def test_mnist_reference_values(case):
    with np.load(os.environ["NNGP_MNIST"]) as file:
        x, labels, count = file["x"] / 255, file["y"], case["train"]
    targets = np.eye(10)[labels[:count]] - 0.1
    result = nngp.posterior(
        nngp.MLP(**case["network"]), x[:count], targets, x[4000:], case["noise_var"]
    )
    assert (result.mean.argmax(1).numpy() == labels[4000:]).mean() == case["accuracy"]
    assert np.allclose(result.mean[:3], case["first_means"], atol=1e-7, rtol=0)
    assert np.allclose(result.variance[:3], case["first_variances"], atol=1e-7, rtol=0)


def test_the_experiment_classifies_digits():
    result = findings(
        "experiment=regression",
        "data.points=500",
        "data.preprocess=[]",
        "draws=100",
        "experiment.grid=2",
    )
    digits, net = load_digits(), nngp.MLP(3, weight_var=2, bias_var=0.1)
    x, labels = digits.data[:500] / 16, digits.target[:500]
    predicted = nngp.posterior(
        net, x[:375], np.eye(10)[labels[:375]] - 0.1, x[375:], 1e-3
    ).mean.argmax(1)
    accuracy = [row for row in result.tables["learning_curve"] if row["quantity"] == "accuracy"]
    assert (
        accuracy[-1]["estimate"]
        == (predicted.numpy() == labels[375:]).mean()
        > accuracy[0]["estimate"]
    )
    assert nothing_fails(result)
