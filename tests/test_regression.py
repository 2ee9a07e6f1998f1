import math
import os

import numpy as np
import pytest
import torch
from conftest import f64, findings, normal_inputs, nothing_fails, reference
from scipy import integrate, linalg, stats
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


def test_the_covariance_and_samples_are_those_of_the_weights_posterior(device):
    test = torch.cat([TEST, TEST[:1]])  # three weights and five inputs: it is singular
    fit = nngp.posterior(nngp.MLP(2, "identity"), X.to(device), Y, test, 0.3, covariance=True)
    expected = test @ torch.linalg.inv(X.T @ X / 0.3 + 3 * torch.eye(3)) @ test.T
    assert torch.allclose(fit.covariance.cpu(), expected)
    assert torch.equal(fit.covariance.diagonal(), fit.variance)
    draws = fit.sample(20_000, seed=1)
    assert draws.shape == (20_000, 5, 2)
    assert torch.equal(draws, fit.sample(20_000, seed=1))
    centred = (draws - fit.mean).mT.flatten(1).cpu()
    products = centred[:, :, None] * centred[:, None, :]
    independent_outputs = torch.block_diag(expected, expected)
    errors = products.std(0) / 20_000**0.5
    assert ((products.mean(0) - independent_outputs).abs() < 4.5 * errors).all()
    assert ((products.mean(0) - independent_outputs.diag().diag()).abs() > 20 * errors).any()
    with pytest.raises(ValueError, match="covariance=True"):
        nngp.posterior(NET, X, Y, TEST, 0.1).sample(1)


def test_the_covariance_has_derivatives_under_torch_func():
    def covariance(noise_var):
        return nngp.posterior(NET, X, Y, TEST, noise_var, covariance=True).covariance

    difference = (covariance(0.1 + 1e-6) - covariance(0.1 - 1e-6)) / 2e-6
    assert torch.allclose(torch.func.jacfwd(covariance)(f64(0.1)), difference, atol=1e-7)


@pytest.mark.parametrize("ridge", [0, 0.4])
def test_trained_networks_follow_the_flow_of_their_parameters(ridge):
    """With Θ = J Jᵀ, the flow of (θ − θ₀, f₀_train − y) is linear, so one exponential solves it."""
    both, time = torch.cat([X, TEST]), 3.0
    jacobian = np.linalg.cholesky(nngp.ntk(NET, both).numpy())
    seen, rates = jacobian[:6], np.zeros((16, 16))
    rates[:10] = -np.hstack([seen.T @ seen + ridge * np.eye(10), seen.T]) / 6
    response = jacobian[6:] @ linalg.expm(time * rates)[:10, 10:]
    from_start = np.hstack([response, np.eye(4)])
    expected = from_start @ nngp.kernel(NET, both, readout=True).numpy() @ from_start.T
    found = nngp.gradient_flow(NET, X, Y, TEST, [0, time], ridge, covariance=True)
    assert np.allclose(found.mean[1], -response @ Y.numpy())
    assert np.allclose(found.covariance[1], expected)
    assert torch.allclose(found.covariance[0], nngp.kernel(NET, TEST, readout=True))
    assert found.sample(3).shape == (3, 2, 4, 2)
    alone = nngp.gradient_flow(NET, X, Y[:, 0], TEST, time, ridge, variance=True)
    assert np.allclose(alone.variance, expected.diagonal())
    assert torch.allclose(alone.mean, nngp.gradient_flow(NET, X, Y[:, 0], TEST, time, ridge))


def test_training_only_the_readout_samples_the_posterior():
    net = nngp.Sequential(nngp.layers.Dense(2, 0.1, trainable=False), "relu")
    trained = nngp.gradient_flow(net, X, Y, TEST, covariance=True)
    assert torch.allclose(
        trained.covariance, nngp.posterior(net, X, Y, TEST, covariance=True).covariance
    )


def test_a_ridge_answers_where_rounding_would_decide():
    net, x = nngp.MLP(2, "erf", bias_var=0.1), torch.linspace(-3, 3, 60).double()[:, None]
    y = (9 * x).sin()
    with pytest.raises(nngp.AccuracyError, match="ridge"):
        nngp.gradient_flow(net, x, y, x[:3] / 2, variance=True)
    weights = torch.linalg.solve(nngp.ntk(net, x) + 1e-3 * torch.eye(60).double(), y)
    found = nngp.gradient_flow(net, x, y, x[:3] / 2, ridge=1e-3)
    assert torch.allclose(found, nngp.ntk(net, x[:3] / 2, x) @ weights)
    with pytest.raises(ValueError, match=r"^ridge"):
        nngp.gradient_flow(net, x, y, x, ridge=-1)


@pytest.mark.parametrize("count", [6, 60])
def test_mirrored_inputs_are_exactly_dependent_without_a_closed_form(count):
    x, test, y = normal_inputs(count, 8), normal_inputs(3, 8, seed=1), normal_inputs(2 * count, 1)
    odd, net = (y[:count] - y[count:]) / 2, nngp.MLP(3, "tanh")
    found = nngp.gradient_flow(net, torch.cat([x, -x]), y, test)
    assert torch.allclose(
        found, nngp.ntk(net, test, x) @ torch.linalg.solve(nngp.ntk(net, x), odd), atol=1e-5
    )
    mirrored = nngp.posterior(net, torch.cat([x, -x]), torch.cat([odd, -odd]), test)
    assert torch.allclose(mirrored.mean, nngp.posterior(net, x, odd, test).mean, atol=1e-5)
    # f(x) + f(−x) is one constant for sigmoid, which least squares takes from all the targets.
    net = nngp.MLP(1, "sigmoid", weight_var=4)
    sums = (
        nngp.gradient_flow(net, torch.cat([x, -x]), y, torch.cat([test, -test])).view(2, 3).sum(0)
    )
    assert torch.allclose(sums, 2 * y.mean(), atol=1e-5)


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
        *["network.weight_var=2", "network.bias_var=0.1"],
        *["experiment.noise_var=1e-3", "experiment.scale=false"],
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
