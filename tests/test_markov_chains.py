"""The posterior at finite width, against the exact linear network and against weighted prior draws."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import f64, normal_inputs
from laws import Z_BOUND
from scipy import stats

import nngp_torch as nngp
from nngp_torch import layers as nl
from nngp_torch.sampling.chains.hidden_layers import _SymmetricRoot
from nngp_torch.sampling.chains.mixing import Mixing
from nngp_torch.theory import PosteriorMixture, renormalisation
from nngp_torch.theory.finite_width.chain_limit import ChainLimit
from nngp_torch.theory.finite_width.sampled_shift import SampledShift

# Z_BOUND's chance, for errors that come from as few as 32 batches.
BOUND = stats.t.isf(stats.norm.sf(Z_BOUND), 31)


def mixture(covariances, log_prior, y, noise):
    """Of Gaussian processes [components, P + T, P + T], with moments [outputs, …] on all inputs."""
    points = len(y)
    noisy = covariances[:, :points, :points] + noise * torch.eye(points)
    law = torch.distributions.MultivariateNormal(0 * y[:, 0], noisy)
    weights = (log_prior + law.log_prob(y.T[:, None]).sum(0)).softmax(0)
    gain = torch.linalg.solve(noisy, covariances[:, :points]).mT
    mean = (gain @ y).mT
    own = covariances - gain @ covariances[:, :points]
    return weights, mean, own[:, None] + mean[..., None] * mean[:, :, None]


def linear_posterior(net, x, y, test, noise, width):
    """A process with kernel s Σ, where s is a product of χ²_n / n. `first` holds only for one layer."""
    logs = np.linspace(-12, 12, 601)
    density = (logs == logs[300]).astype(float)
    for n in net.widths(width):
        density = np.convolve(density, stats.chi2.pdf(n * np.exp(logs), n) * np.exp(logs), "same")
    kept = density > 1e-25 * density.max()
    s, points = f64(np.exp(logs[kept])), len(x)
    limit = nngp.kernel(net, torch.cat([x, test]), readout=True)
    weights, means, products = mixture(
        s[:, None, None] * limit, f64(density[kept]).log(), y[:, None], noise
    )
    mean = weights @ means[:, 0, points:]
    covariance = torch.tensordot(weights, products[:, 0, points:, points:], 1) - mean.outer(mean)
    # The data reach only the direction of the readout's weights, where h = f / √s.
    along = torch.tensordot(weights / s, products[:, 0, :points, :points], 1)
    first = ((width - 1) * limit[:points, :points] + along) / width
    return SimpleNamespace(mean=mean, covariance=covariance, first=first)


def worst(found, expected, error):
    return float(((found - expected).abs() / (error + 1e-9)).max())


def task(points, dimension, scale):
    x = normal_inputs(points + 3, dimension)
    return x[:points], scale * (x[:points, 0] + 0.3 * normal_inputs(points, 1, 1)[:, 0]), x[points:]


@pytest.mark.parametrize(
    ("net", "points", "dimension", "width"),
    [
        (nngp.MLP(1, "identity"), 60, 40, 4),
        (nngp.MLP(3, "identity", ratios=[1, 0.2, 0.4], weight_var=[2, 0.5, 1, 0.7]), 3, 2, 15),
        (nngp.MLP(2, "identity"), 1, 3, 1),
    ],
    ids=["narrow", "wide and singular", "one of each"],
)
def test_against_the_exact_linear_network(net, points, dimension, width):
    x, y, test = task(points, dimension, 3)
    fit = nngp.posterior(net, x, y, test, 2.0, width, covariance=True)
    exact, gp = linear_posterior(net, x, y, test, 2.0, width), nngp.posterior(net, x, y, test, 2.0)
    assert worst(fit.mean, exact.mean, fit.stderr) < BOUND
    assert worst(fit.covariance, exact.covariance, fit.covariance_stderr) < BOUND
    assert torch.allclose(fit.variance, fit.covariance.diagonal())
    assert worst(fit.mean, gp.mean, fit.stderr) > BOUND
    if net.depth == 1:
        assert (
            worst(fit.kernels[1], exact.first, fit.kernels_stderr[1]) < BOUND + 1
        )  # 1,830 entries
        assert worst(fit.kernels[1], nngp.kernel(net, x), fit.kernels_stderr[1]) > 3 * BOUND
    functions, error = fit.sample(4000), (fit.variance / fit.effective_draws).sqrt()
    assert worst(functions.mean(0), exact.mean, error) < BOUND
    squares = (functions - exact.mean).square()
    error = squares.std(0) / fit.effective_draws**0.5
    assert worst(squares.mean(0), exact.covariance.diagonal(), error) < BOUND


@pytest.mark.parametrize(
    ("net", "width"),
    [
        (nngp.MLP(2, weight_var=[2, 3, 1], bias_var=[0.1, 0, 0.3], ratios=[8, 1]), 3),
        (nngp.Sequential(nl.Dense(2.0), nl.Dense(ratio=0.5), "tanh", nl.Dense(2.0, 0.1)), 4),
        (nngp.MLP(1, "sign"), 3),
        (nngp.MLP(2, ["sign", lambda h: torch.from_numpy(np.tanh(h.numpy()))]), 3),
    ],
    ids=["relu", "sequential", "sign", "without a derivative"],
)
def test_against_weighted_prior_draws(net, width):
    """Two outputs, a repeated and a zero input, and a test input that was trained on."""
    a, b, c = normal_inputs(3, 5)
    x, test = torch.stack([a, b, a, 0 * a]), torch.stack([b, c])
    y = f64([[1.5, 0], [-1.5, 1], [1, 0.5], [0, 0]])
    fit = nngp.posterior(net, x, y, test, 0.5, width)
    both = torch.cat([x, test])
    kernels = nngp.sample(net, both, width, 30_000).kernels
    readout = nngp.dense_chain(net, both, "")[0].source.readout
    weights, means, products = mixture(readout.covariance(kernels[:, -1]), 0, y, 0.5)

    def distance(found, error, values):
        expected = torch.tensordot(weights, values, 1)
        noise = torch.tensordot(weights.square(), (values - expected).square(), 1)
        return worst(found, expected, (error.square() + noise).sqrt())

    means, squares = means[..., 4:].mT, products.diagonal(dim1=2, dim2=3)[..., 4:].mT
    centre = torch.tensordot(weights, means, 1)
    assert distance(fit.mean, fit.stderr, means) < BOUND
    assert (
        distance(fit.variance, fit.variance_stderr, squares - centre * (2 * means - centre)) < BOUND
    )
    assert distance(fit.kernels, fit.kernels_stderr, kernels[:, :, :4, :4]) < BOUND
    assert worst(fit.kernels, kernels[:, :, :4, :4].mean(0), fit.kernels_stderr) > BOUND


def test_errors_match_the_spread_over_seeds():
    net, (x, y, test), seeds = nngp.MLP(1, "identity"), task(6, 4, 3), 12
    exact, scores = linear_posterior(net, x, y, test, 1.0, 3), []
    for seed in range(seeds):
        fit = nngp.posterior(net, x, y, test, 1.0, 3, seed=seed)
        scores.append((fit.mean - exact.mean)[0] / fit.stderr[0])
        scores.append((fit.kernels[1] - exact.first)[0, 1] / fit.kernels_stderr[1, 0, 1])
    total, (low, high) = torch.stack(scores).square().sum(), stats.chi2.interval(0.999, 2 * seeds)
    assert total / 9 < low < total < high < 9 * total


def test_without_noise_the_targets_are_met():
    x, y, _ = task(3, 5, 1)
    rows = [2, 0, 1, 0]
    fit = nngp.posterior(nngp.MLP(1, "erf"), x[rows], y[rows], x, width=12)
    assert torch.allclose(fit.mean, y)
    assert fit.variance.max() < 1e-12
    assert torch.allclose(fit.kernels[0], x[rows] @ x[rows].T / 5)
    assert torch.equal(fit.kernels[1, 1], fit.kernels[1, 3])
    for width, net in ((2, nngp.MLP(1, "erf")), (12, nngp.MLP(2, "identity", ratios=[0.1, 1]))):
        with pytest.raises(nngp.AccuracyError, match="noise_var is too small"):
            nngp.posterior(net, x, y, x, width=width)


def test_chains_that_have_not_mixed_give_no_answer():
    x, y, test = task(30, 3, 30)
    with pytest.raises(nngp.AccuracyError, match="haven't mixed: R̂ is"):
        nngp.posterior(nngp.MLP(1, "sin", weight_var=30), x, y, test, 0.01, 3, max_steps=2000)


def test_mixing_needs_both_diagnostics():
    normals = np.random.default_rng(0).standard_normal((1, 4, 500))
    assert Mixing.of(np.concatenate([normals, 1 + 0 * normals])).shortfall(400) < 1
    one_is_wider = Mixing.of(normals * np.array([1, 1, 1, 3])[:, None])
    assert one_is_wider.effective_draws > 400
    assert one_is_wider.shortfall(400) > 1
    assert Mixing.of(normals).shortfall(10_000) > 1
    stuck = normals[..., :1].repeat(500, 2)
    assert Mixing.of(stuck).shortfall(400) > 10


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x_train": torch.ones(1001, 2), "y_train": torch.ones(1001)}, "at most 1,000 inputs"),
        ({"net": nngp.MLP(2, weights="uniform")}, "weights must be gaussian"),
        ({"net": nngp.ResNet(2)}, "chain of dense layers"),
        ({"net": nngp.MLP(400, weight_var=1e3)}, "overflows"),
        ({"width": 0}, "width must be"),
        ({"effective_draws": 10}, "effective_draws must be"),
        ({"x_test": torch.ones(10**6, 2), "covariance": True}, "GB of memory"),
    ],
)
def test_refusals(changes, message):
    x, y, test = task(2, 2, 1)
    given = {"net": nngp.MLP(1), "x_train": x, "y_train": y, "x_test": test, "width": 32}
    with pytest.raises(ValueError, match=message):
        nngp.posterior(**given | changes, noise_var=0.1)


def test_the_roots_derivative_where_eigenvalues_meet():
    rows = torch.eye(3, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda a: _SymmetricRoot.apply(a @ a.mT), rows[None])


def test_the_first_order_for_many_inputs_is_that_for_few():
    net = nngp.MLP(2, weight_var=[2, 3, 1.5], bias_var=0.1, ratios=[1, 2])
    x, y = normal_inputs(5, 4), f64([1.5, -1, 1])
    chain, _ = nngp.dense_chain(net, x, "")
    few = PosteriorMixture(chain, y, 0.1).first_order(x)
    many = SampledShift(ChainLimit(chain, x, ""), y, 0.1).replicates()
    bound = stats.t.isf(stats.norm.sf(Z_BOUND), 15)
    for expected, found in zip((few.kernels, few.mean, few.variance), many):
        error = ((expected.var(0) + found.var(0)) / len(found)).sqrt()
        assert worst(found.mean(0), expected.mean(0), error) < bound
        assert worst(found.mean(0), -expected.mean(0), error) > bound


def test_the_renormalised_kernel_is_the_linear_networks_leading_order():
    net, (x, y, test) = nngp.MLP(2, "identity", ratios=[1, 2]), task(60, 120, 3)
    exact = linear_posterior(net, x, y, test, 0.1, 60).covariance.diagonal()
    factor = renormalisation(nngp.kernel(net, x, readout=True), y, 0.1, net.widths(60))
    renormalised = factor * nngp.posterior(net, x, y, test, 0.1 / factor).variance
    assert torch.allclose(renormalised, exact, rtol=1 / 60)
    assert not torch.allclose(nngp.posterior(net, x, y, test, 0.1).variance, exact, rtol=0.5)
