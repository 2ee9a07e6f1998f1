import pytest
import torch
from conftest import f64, findings, normal_inputs, nothing_fails, reference, statuses
from laws import Z_BOUND, is_uniform

import nngp_torch as nngp


@pytest.mark.parametrize(
    "case", reference("corrections"), ids=lambda case: case["network"]["activation"]
)
def test_reference_values(case, device):
    terms = nngp.corrections(nngp.MLP(**case["network"]), f64(case["x"], device), covariance=True)
    u, v = torch.tensor([0, 0, 1]), torch.tensor([0, 1, 1])
    assert torch.allclose(terms.mean.cpu()[1:, u, v], f64(case["mean"]), atol=2e-6, rtol=0)
    covariance = terms.covariance.cpu()[1:, u[:, None], v[:, None], u, v]
    assert torch.allclose(covariance, f64(case["covariance"]), atol=2e-6, rtol=0)


def test_linear_networks_have_wisharts_covariance():
    x = normal_inputs(4, 5)
    x = torch.cat([x, x[:1], -2 * x[1:2], torch.zeros(1, 5)])
    terms, k = nngp.corrections(nngp.MLP(2, "identity", [1, 0.5]), x, covariance=True), x @ x.T / 5
    expected = 3 * (torch.einsum("ac,bd->abcd", k, k) + torch.einsum("ad,bc->abcd", k, k))
    assert terms.mean.abs().max() < 1e-6
    assert ((terms.covariance[2] - expected).abs() <= 7 * terms.covariance_error[2] + 1e-6).all()
    assert terms.covariance_error.max() < 0.01 * expected.max()


@pytest.mark.parametrize("name", ["tanh", "sign", "hardtanh"])
def test_four_inputs_against_monte_carlo(name):
    net, x, width = nngp.MLP(2, name, [1, 2], 1.5, 0.1), normal_inputs(4, 6), 200
    terms, limit = nngp.corrections(net, x, covariance=True), nngp.kernels(net, x)

    def products(chunk):
        gap = chunk.kernels[:, 2] - limit[2]
        return width * gap[..., None, None] * gap[:, None, None]

    result = nngp.estimate(net, x, width, 6000, observe=products, control_variate=True)
    sampled, next_order = result.observed["products"], 3 / width
    slack = Z_BOUND * sampled.stderr + next_order * terms.covariance.max()
    assert ((sampled.mean - terms.covariance[2]).abs() < slack).all()
    assert ((sampled.mean - 1.3 * terms.covariance[2]).abs() > slack).any()
    shift = width * (result.mean - limit)
    slack = Z_BOUND * width * result.stderr + next_order * terms.mean.abs().max()
    assert ((shift - terms.mean).abs() < slack).all()
    assert (shift.abs() > slack).any()


def test_the_shift_of_hundreds_of_inputs_depends_on_pairs_alone():
    net, x = nngp.MLP(2, "tanh", bias_var=0.1), normal_inputs(200, 10)
    many = nngp.corrections(net, x)
    assert many.covariance is None
    assert torch.allclose(many.mean[:, :2, :2], nngp.corrections(net, x[:2]).mean, atol=1e-6)


@pytest.mark.parametrize("name", ["relu", "tanh"])
def test_the_control_variate_is_unbiased_even_when_narrow(name, device):
    net, x = nngp.MLP(3, name, weight_var=1.5), torch.eye(2)[[0, 1, 0]]
    steady = nngp.estimate(net, x, 6, 10_000, control_variate=True, device=device)
    plain = nngp.estimate(net, x, 6, 200_000, seed=1, device=device)
    slack = Z_BOUND * torch.hypot(steady.stderr, plain.stderr)
    assert ((steady.mean - plain.mean).abs() < slack).all()
    assert ((steady.mean - nngp.kernels(net, x)).abs() > slack).any()


def test_the_control_variate_has_small_and_honest_errors():
    net, x = nngp.MLP(3, weight_var=2), normal_inputs(2, 3)
    runs = [nngp.estimate(net, x, 1024, 256, seed, control_variate=True) for seed in range(40)]
    means, errors = (
        torch.stack([getattr(r, part)[3, 0, 1] for r in runs]) for part in ("mean", "stderr")
    )
    assert is_uniform(torch.special.ndtr((means - means.mean()) / errors))
    assert (nngp.estimate(net, x, 1024, 256).stderr[3, 0, 1] / errors.mean()) ** 2 > 2000


def test_a_target_error():
    net, x = nngp.MLP(2), normal_inputs(2, 3)
    result = nngp.estimate(net, x, 64, target_error=2e-3)
    assert 1e-3 < (result.stderr[2].diagonal() / result.mean[2].diagonal()).max() <= 2e-3
    with pytest.raises(ValueError, match=r"^target_error.*needs about"):
        nngp.estimate(net, x, 64, target_error=1e-8)


def test_other_weights_are_refused():
    net, x = nngp.MLP(2, weights=["gaussian", "uniform"]), normal_inputs(2, 3)
    with pytest.raises(ValueError, match=r"^weights must be gaussian"):
        nngp.corrections(net, x)
    with pytest.raises(ValueError, match=r"^weights must be gaussian"):
        nngp.estimate(net, x, control_variate=True)


def test_convergence_predicts_what_it_measures():
    overrides = (
        "network.activation=gelu",
        "network.ratios=[1,2,1]",
        "network.bias_var=0.1",
        "network.depth=3",
    )
    table = (
        findings(*overrides, "widths=512", "draws=4000", "data.points=3")
        .tables["convergence"]
        .dropna()
    )
    assert table.quantity.nunique() == 5
    slack = Z_BOUND * table.stderr + 10 / 512 * table.predicted.abs()
    assert ((table.estimate - table.predicted).abs() < slack).all()
    assert ((table.estimate - 1.3 * table.predicted).abs() > slack).any()


def test_the_experiment():
    result = findings(
        "experiment=corrections", "draws=30000", "data.points=3", "widths=[24,48,96,192,384]"
    )
    assert nothing_fails(result)
    assert statuses(result, "The bias falls") == {"holds"}


@pytest.mark.parametrize("slope", [0.0, 0.3, -1.0, 2.5])
def test_closed_form_noise_equals_the_integrals(slope):
    x = normal_inputs(4, 3)
    closed, integrated = (
        nngp.corrections(nngp.MLP(3, activation, bias_var=0.1), x)
        for activation in (nngp.leaky_relu(slope), lambda h: torch.where(h > 0, h, slope * h))
    )
    assert torch.allclose(closed.variance, integrated.variance, rtol=1e-6)
    assert torch.allclose(closed.mean, integrated.mean, atol=1e-5 * closed.mean.abs().max())
