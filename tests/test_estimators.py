"""The estimators, and through them the fitting that the experiment shares."""

import pickle
from itertools import product

import gpytorch
import numpy as np
import pytest
import torch
from conftest import normal_inputs
from scipy import stats
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_digits, load_wine
from sklearn.utils.estimator_checks import check_estimator

import nngp_torch as nngp
from nngp_torch import layers as nl
from nngp_torch.estimators import NNGPClassifier, NNGPRegressor
from nngp_torch.estimators.gpytorch import NNGPKernel

X, Y = load_diabetes(return_X_y=True, scaled=False)
NET = nngp.MLP(2, weight_var=1.5, bias_var=0.2)
FIXED = {"weight_var": None, "bias_var": None, "noise_var": 0.1, "scale": False}
ROWS, TEST = normal_inputs(30, 12), normal_inputs(5, 12, seed=1)
TARGETS = ROWS[:, 0].sin() + ROWS[:, 1]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator", [NNGPRegressor(), NNGPClassifier(nngp.MLP(1, "erf"), kernel="ntk")], ids=repr
)
def test_scikit_learns_checks(estimator):
    check_estimator(estimator.set_params(weight_var=None, bias_var=None))  # for speed


def predicted(x, y, test, **options):
    return NNGPRegressor(**options).fit(x, y).predict(test, return_std=True)


@pytest.mark.parametrize("kernel", ["nngp", "ntk"])
def test_diabetes_untouched(kernel):
    mean, std = predicted(X[:332], Y[:332], X[332:], kernel=kernel)
    assert ((mean - Y[332:]) ** 2).mean() < 3176
    assert 0.92 < (abs(mean - Y[332:]) < 1.96 * std).mean() < 0.99


def test_the_fit_is_the_evidences_maximum():
    x, y = stats.zscore(X[:120]), stats.zscore(Y[:120])
    model = NNGPRegressor(nngp.MLP(2, "erf")).fit(X[:120], Y[:120])
    found = model.network_.weight_var, model.network_.bias_var, model.noise_var_ / Y[:120].var()

    def evidence(weight_var, bias_var, noise_var):
        net = nngp.MLP(2, "erf", weight_var=weight_var, bias_var=bias_var)
        covariance = nngp.kernel(net, x, readout=True).numpy() + noise_var * np.eye(120)
        return stats.multivariate_normal(cov=covariance).logpdf(y)

    assert evidence(*found) == pytest.approx(model.log_evidence_)
    around = [evidence(*np.multiply(found, by)) for by in product([0.7, 1, 1.4], repeat=3)]
    assert min(around) + 1 < max(around) < model.log_evidence_ + 0.02


def test_each_variance_can_be_fixed():
    model = NNGPRegressor(NET, weight_var=0.7, bias_var=None).fit(X[:60], Y[:60])
    assert (model.network_.weight_var, model.network_.bias_var) == (0.7, 0.2)
    model = NNGPRegressor(NET, noise_var=2500).fit(X[:60], Y[:60])
    assert model.noise_var_ == pytest.approx(2500)
    assert model.network_.weight_var != 1.5
    with pytest.raises(ValueError, match="noise_var must be a number or auto"):
        NNGPRegressor(noise_var="fit").fit(X, Y)


def test_units_copies_and_constant_columns_change_nothing():
    x, y, test = X[:80], Y[:80], X[400:]
    mean, std = predicted(x, y, test)
    units = np.geomspace(1e-200, 1e200, 10)
    huge = predicted(x * units, 1e9 * y + 1e13, test * units)
    assert np.allclose([(huge[0] - 1e13) / 1e9, huge[1] / 1e9], [mean, std], rtol=1e-3)
    assert np.allclose(predicted(x.repeat(3, 0), y.repeat(3), test), [mean, std], rtol=0.02)
    constant = np.resize([0.1 + 0.2, 0.3], 80)
    padded = predicted(np.c_[x, constant], y, np.c_[test, np.ones(42)])
    assert np.allclose(padded, [mean, std], rtol=0.02)
    assert np.allclose(predicted(x, np.full(80, 7.0), test)[0], 7)


def test_each_target_has_its_own_noise():
    generator = np.random.default_rng(0)
    x, noise = generator.normal(size=(200, 2)), np.array([0.05, 2000])
    y = x * [1, 1000] + noise * generator.normal(size=(200, 2))
    assert np.allclose(NNGPRegressor().fit(x, y).noise_var_ ** 0.5, noise, rtol=0.25)


NETWORKS = {
    "own activation": (nngp.MLP(1, torch.nn.PReLU()), (12,)),
    "leaky": (nngp.ResNet(2, activation=nngp.leaky_relu(0.3)), (12,)),
    "signals": (nngp.ConvNet(1), (3, 4)),
    "sequences": (nngp.RNN(activation="erf"), (4, 3)),
    "layers": (nngp.Sequential(nl.Conv(), "gelu", nl.Dropout(0.1), nl.GlobalAvgPool()), (1, 3, 4)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_any_network(name):
    net, shape = NETWORKS[name]
    x, test = ROWS.view(-1, *shape), TEST.view(-1, *shape)
    fit = nngp.posterior(net, x, TARGETS, test, 0.1, covariance=True)
    model = pickle.loads(pickle.dumps(clone(NNGPRegressor(net, **FIXED)).fit(x, TARGETS)))
    mean, covariance = model.predict(test, return_cov=True)
    assert np.allclose(mean, fit.mean)
    assert np.allclose(covariance, fit.covariance + 0.1 * torch.eye(5))
    assert np.allclose(model.predict(test, return_std=True)[1] ** 2, fit.variance + 0.1)
    assert model.sample_y(test, 3).shape == (5, 3)
    tangent = NNGPRegressor(net, kernel="ntk", input_shape=shape, **FIXED).fit(ROWS, TARGETS)
    assert np.allclose(tangent.predict(TEST), nngp.gradient_flow(net, x, TARGETS, test, ridge=0.1))
    if len(shape) > 1:  # scaled by channel, and fitted
        plain, moved = (NNGPRegressor(net).fit(each, TARGETS) for each in (x, 100 * x + 5))
        assert np.allclose(plain.predict(test), moved.predict(100 * test + 5), atol=1e-2)


@pytest.mark.parametrize("load", [load_wine, load_digits])
def test_classes_and_their_probabilities(load):
    x, labels = load(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))[:500]
    train, test = np.array_split(order, 2)
    with torch.inference_mode():
        model = NNGPClassifier().fit(x[train], labels[train].astype(str))
        accuracy = model.score(x[test], labels[test].astype(str))
        confidence = model.predict_proba(x[test]).max(1).mean()
    assert accuracy > 0.92
    assert abs(confidence - accuracy) < 4 * (confidence * (1 - confidence) / len(test)) ** 0.5


class Model(gpytorch.models.ExactGP):
    def __init__(self, x, y, kernel):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.kernel = kernel
        self.double().likelihood.noise = 0.1

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))


@pytest.mark.parametrize("most_by_cholesky", [800, 0])
def test_a_gpytorch_model_has_our_posterior(most_by_cholesky):
    fit = nngp.posterior(NET, ROWS, TARGETS, TEST, 0.1, covariance=True)
    settings = gpytorch.settings
    with settings.max_cholesky_size(most_by_cholesky), settings.eval_cg_tolerance(2e-5):
        found = Model(ROWS, TARGETS, NNGPKernel(NET)).eval()(TEST)
        assert torch.allclose(found.mean, fit.mean, atol=1e-4)
        assert torch.allclose(found.covariance_matrix, fit.covariance, atol=1e-4)


def test_gpytorch_gets_the_evidences_gradient():
    model = Model(ROWS, TARGETS, NNGPKernel(NET))
    gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)(
        model(ROWS), TARGETS
    ).backward()
    parameters = model.kernel.raw_weight_factor, model.kernel.raw_bias_factor
    for name, parameter in zip(["weight_var", "bias_var"], parameters):
        nets = (NET.replace(**{name: getattr(NET, name) * np.exp(step)}) for step in (1e-5, -1e-5))
        up, down = (nngp.posterior(net, ROWS, TARGETS, TEST, 0.1).log_evidence for net in nets)
        assert 30 * parameter.grad.item() == pytest.approx(float(up - down) / 2e-5, rel=1e-4)


def test_the_gpytorch_kernel_takes_batches_diagonals_images_and_float32():
    net, x = nngp.ConvNet(1, bias_var=0.1), ROWS.float().view(2, 15, 12)
    kernel = NNGPKernel(net, "ntk", input_shape=(1, 3, 4))
    expected = torch.stack([nngp.ntk(net, each.view(-1, 1, 3, 4)) for each in x]).float()
    assert torch.allclose(kernel(x).to_dense(), expected)
    assert torch.allclose(kernel(x, diag=True), expected.diagonal(dim1=1, dim2=2))
    assert torch.allclose(kernel(x[0, :5], x[0, 5:10], diag=True), expected[0].diagonal(5)[:5])
    with pytest.raises(ValueError, match="dropout"):
        NNGPKernel(nngp.Sequential(nl.Dense(), "relu", nl.Dropout(0.1)))(ROWS).to_dense()


def test_equal_rows_of_a_table_of_categories_are_evidence():
    x = np.random.default_rng(0).integers(0, 2, (80, 2)).astype(float)
    odd = x[:, 0] != x[:, 1]
    assert (NNGPClassifier().fit(x, odd).predict_proba(x)[np.arange(80), 1 * odd] > 0.9).all()
    mean, std = NNGPRegressor().fit(x, 3.0 * odd).predict(x, return_std=True)
    assert np.abs(mean - 3 * odd).max() < 0.01
    assert std.max() < 0.05


def test_the_kernels_factors_can_be_set():
    x = torch.tensor([[1.0, 2.0], [0.5, -1.0]], dtype=torch.float64)
    kernel = NNGPKernel(nngp.MLP(1, weight_var=1, bias_var=0.1)).double()
    kernel.initialize(weight_factor=2, bias_factor=3)
    same = NNGPKernel(nngp.MLP(1, weight_var=2, bias_var=0.3)).double()
    torch.testing.assert_close(kernel(x).to_dense(), same(x).to_dense())
    with pytest.raises(ValueError, match="bias_factor must be positive"):
        kernel.bias_factor = 0
