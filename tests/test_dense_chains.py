"""Finite-width theory for per-layer variances, and for chains that are written as a `Sequential`."""

import ast
import json
import math

import pytest
import torch
from conftest import ROOT, f64, findings, normal_inputs, nothing_fails, statuses
from laws import Z_BOUND
from scipy import stats

import nngp_torch as nngp
from nngp_torch import layers as nl
from nngp_torch.theory import PosteriorMixture, leading_terms
from nngp_torch.theory.finite_width.sampled_map import next_kernels

ONE = [[1.0]]
# The second Dense has no activation, so it isn't reported.
CHAIN = nngp.Sequential(
    nl.Flatten(),
    nl.Dense(3.0, 0.2),
    "erf",
    nl.Dense(0.7, 0.1, ratio=0.5),
    nl.Dense(2.5, ratio=2),
    "relu",
    nl.Dense(0.4, 0.3),
)
WITHOUT_THE_LINEAR_LAYER = nngp.MLP(2, ["erf", "relu"], [1, 2], [3.0, 1.75], [0.2, 0.25])


def plain_torch_kernels(x, width, draws):
    """K¹ and K² [draws, 2, P, P] of CHAIN, from a factor of each layer's covariance."""
    generator = torch.Generator().manual_seed(0)
    kernel, kernels = (x @ x.T / x.shape[1]).expand(draws, -1, -1), []
    for weight_var, bias_var, n, phi in (
        (3.0, 0.2, width, torch.erf),
        (0.7, 0.1, width // 2, torch.positive),
        (2.5, 0.0, 2 * width, torch.relu),
    ):
        normals = torch.randn(draws, len(x), n, generator=generator).double()
        a = phi(torch.linalg.cholesky(weight_var * kernel + bias_var) @ normals)
        kernel = a @ a.mT / n
        kernels.append(kernel)
    return torch.stack([kernels[0], kernels[2]], 1)


def test_variances_against_plain_sampling():
    x, width, draws = normal_inputs(2, 4), 100, 10_000
    limit = nngp.kernels(CHAIN, x)[1:]
    squares = width * (plain_torch_kernels(x, width, draws) - limit).square()
    next_order = 5 / width * squares.mean(0)
    slack = Z_BOUND * squares.std(0) / draws**0.5 + next_order
    assert ((squares.mean(0) - nngp.corrections(CHAIN, x).variance[1:]).abs() < slack).all()
    assert torch.allclose(nngp.kernels(WITHOUT_THE_LINEAR_LAYER, x)[1:], limit)
    wrong = nngp.corrections(WITHOUT_THE_LINEAR_LAYER, x).variance[2]
    assert ((squares.mean(0)[1] - wrong).abs() > slack[1]).all()


def test_the_control_variate_against_plain_sampling(device):
    x, width, draws = normal_inputs(2, 4), 8, 200_000
    plain = plain_torch_kernels(x, width, draws)
    steady = nngp.estimate(CHAIN, x, width, 10_000, control_variate=True, device=device)
    slack = Z_BOUND * torch.hypot(steady.stderr[1:], plain.std(0) / draws**0.5)
    assert ((steady.mean[1:] - plain.mean(0)).abs() < slack).all()
    assert ((steady.mean - nngp.kernels(CHAIN, x))[1:].abs() > slack).any()


def test_the_shift_with_variances_by_layer():
    net, x, width = nngp.MLP(3, "erf", 1, [4, 0.5, 6], [0, 0.3, 0.1]), normal_inputs(2, 4), 500
    found = nngp.estimate(net, x, width, 4000, control_variate=True)
    shift, predicted = width * (found.mean - nngp.kernels(net, x)), nngp.corrections(net, x).mean
    slack = Z_BOUND * width * found.stderr + 5 / width * predicted.abs().max()
    assert ((shift - predicted).abs() < slack).all()
    wrong = nngp.corrections(net.replace(weight_var=4), x).mean
    assert ((shift - wrong).abs() > slack).any()


def test_the_action_gives_the_same_covariance():
    x = normal_inputs(2, 4).view(2, 1, 2, 2)
    expected = nngp.corrections(CHAIN, x, covariance=True).covariance
    assert torch.allclose(nngp.fluctuations(CHAIN, x), expected, atol=1e-6)
    point = nngp.saddle(CHAIN, x)
    assert torch.allclose(point.kernels[[0, 1, 3]], nngp.kernels(CHAIN, x))
    assert abs(nngp.action(CHAIN, x, point.kernels[1:], point.tilts[1:])) < 1e-9


def test_dependence_passes_through_an_unreported_layer():
    """In a linear network Cov(h², K) / Σ K stays Σ 2/n over the layers up to h's."""
    net = nngp.Sequential(
        nl.Dense(2.0, ratio=0.5), "identity", nl.Dense(3.0, ratio=4), nl.Dense(0.5), "identity"
    )
    terms = leading_terms(*nngp.dense_chain(net, ONE, "the test"), torch.tensor([0]))
    assert terms["neuron_dependence"].tolist() == pytest.approx([0, 4.5])
    assert terms["layer_dependence"].tolist() == pytest.approx([0, 4])


def test_exact_laws_of_a_linear_chain():
    net = nngp.Sequential(nl.Dense(3.0), nl.Dense(6.0))
    laplace, y = stats.laplace(scale=3), [-40, 0.5, 7]
    assert nngp.exact_prior(net, ONE, 2).pdf(y).tolist() == pytest.approx(laplace.pdf(y), rel=1e-9)
    rare = nngp.tail(net, ONE, 100, 3 * 2.0)
    assert abs(rare.log_probability - stats.chi2.logsf(200, 100)) < Z_BOUND * rare.stderr
    assert abs(rare.log_probability - stats.chi2.logsf(204, 100)) > Z_BOUND * rare.stderr

    deeper = nngp.Sequential(nl.Dense(3.0), nl.Dense(0.5), nl.Dense(7.0, 1.0))
    found = nngp.rate(deeper, ONE, 1.5 * 4)  # each layer doubles its typical kernel
    assert found.value == pytest.approx(1 - math.log(2), abs=1e-7)
    assert found.path.flatten().tolist() == pytest.approx([1, 6, 6], rel=1e-4)
    with_source = nngp.saddle(nngp.MLP(2, "identity", 1, [3, 0.5], [0, 0.2]), ONE, source=2.0)
    assert with_source.value == pytest.approx(-math.log(1 + 4 * 1.5) / 2 - 0.4, abs=1e-8)


def test_the_posterior_takes_the_readouts_variances():
    x, y = normal_inputs(3, 4), f64([1, -1])
    mixture = PosteriorMixture(nngp.dense_chain(CHAIN, x, "the test")[0], y, 0.2)
    covariance = 0.4 * nngp.kernel(CHAIN, x) + 0.3
    weights = torch.linalg.solve(covariance[:2, :2] + 0.2 * torch.eye(2).double(), y)
    assert torch.allclose(mixture.given(nngp.kernel(CHAIN, x)).mean, covariance[2:, :2] @ weights)
    assert mixture.first_order(x).kernels.shape[1:] == (3, 3, 3)


@pytest.mark.parametrize(
    "layers",
    [
        [nl.Dense(), nl.LayerNorm(), "relu"],
        [nl.Dense(), "relu", nl.Dropout(0.1)],
        [nl.Dense(), "identity", "relu"],  # it reports a value that is no layer of a chain
    ],
)
def test_other_networks_are_refused(layers):
    with pytest.raises(ValueError, match=r"^net must be a chain of dense layers"):
        nngp.corrections(nngp.Sequential(*layers), ONE)


def test_the_readouts_law_and_bias_count_in_the_exact_prior():
    for readout, name in ((nl.Dense(weights="uniform"), "weights"), (nl.Dense(1, 1), "bias_var")):
        with pytest.raises(ValueError, match=f"^{name} must be"):
            nngp.exact_prior(nngp.Sequential(nl.Dense(), "relu", readout), ONE)


def test_tables_of_close_pairs_equal_the_series():
    net, x = nngp.MLP(2, "selu", weight_var=2, bias_var=20), normal_inputs(3, 8)
    layer = nngp.dense_chain(net, x, "the test")[0].layers[1]
    kernels = nngp.sample(net, x, 48, 1500).kernels[:, 1]
    from_tables, direct = next_kernels(layer, kernels)[:20], next_kernels(layer, kernels[:20])
    assert torch.allclose(from_tables, direct, rtol=3e-12, atol=0)
    assert not torch.equal(from_tables[:, 0, 1], direct[:, 0, 1])


def network_file(folder, *layers):
    path = folder / "net.yaml"
    path.write_text(json.dumps({"layers": layers}))
    return f"network={path}"


def dense(weight_var, ratio=1):
    return {"layer": "Dense", "weight_var": weight_var, "ratio": ratio}


@pytest.mark.parametrize(
    "overrides",
    [
        ("experiment=corrections", "draws=20000", "data.points=2", "widths=[48,96,192]"),
        (
            "experiment=posterior",
            "draws=20000",
            "experiment.targets=[1]",
            "data.points=2",
            "widths=[64,128,256]",
        ),
        ("experiment=prior", "draws=30000"),
        ("experiment=saddle", "draws=2000", "widths=[64,128,256]", "experiment.multiples=[3]"),
        (
            "experiment=universality",
            "draws=3000",
            "widths=[16,32,64,128]",
            "experiment.laws=[uniform]",
        ),
    ],
    ids=lambda overrides: overrides[0],
)
def test_experiments_take_any_chain(overrides, tmp_path):
    layers = dense(3), "relu", dense(0.5, ratio=2), dense(4), "relu", dense(0.3)
    result = findings(*overrides, network_file(tmp_path, *layers))
    assert nothing_fails(result)
    assert {verdict.layer for verdict in result.verdicts} <= {None, 1, 2, 3}


@pytest.mark.parametrize("experiment", ["depth", "criticality"])
def test_experiments_that_need_identical_layers(experiment, tmp_path):
    small = {
        "depth": ("widths=[32,64,128]", "draws=10000"),
        "criticality": ("experiment.grid=2", "draws=500"),
    }[experiment]
    alike = network_file(tmp_path, dense(2), "relu", dense(2), "relu")
    assert "holds" in statuses(findings(f"experiment={experiment}", *small, alike))
    with pytest.raises(ValueError, match=r"^network.weight_var must be one for all layers"):
        findings(f"experiment={experiment}", "network.depth=2", "network.weight_var=[1,2]")


@pytest.mark.parametrize(
    "name", ["corrections", "criticality", "depth", "posterior", "prior", "saddle", "universality"]
)
def test_experiments_import_only_public_names(name):
    for folder in ("experiments", "experiments/figures"):
        tree = ast.parse((ROOT / folder / f"{name}.py").read_text())
        modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
        ours = {
            each.removeprefix("nngp_torch") for each in modules if each.startswith("nngp_torch")
        }
        assert ours
        assert ours <= {"", ".lab", ".stats", ".sampling", ".theory", ".arguments"}
