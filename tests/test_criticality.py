import math

import pytest
import torch
from conftest import f64, findings, statuses

import nngp_torch as nngp
from nngp_torch import layers as nl


@pytest.mark.parametrize(
    ("name", "bias_var", "weight_var", "within"),
    [
        ("relu", 0, 2, 1e-9),
        ("tanh", 0, 1, 1e-9),
        ("tanh", 0.05, 1.76, 0.005),
        ("erf", 0, math.pi / 4, 1e-9),
    ],
)
def test_critical_points(name, bias_var, weight_var, within):
    found = nngp.critical_weight_var(name, bias_var)
    assert found.item() == pytest.approx(weight_var, abs=within)
    assert nngp.phases(name, found, bias_var).chi.item() == pytest.approx(1, abs=1e-6)


def test_relu_and_sign_in_closed_form():
    relu = nngp.phases("relu", [1, 2, 3, 1], [0.5, 0, 0.5, 0])
    assert relu.variance.tolist() == pytest.approx([1, 1, math.inf, 0])
    assert relu.chi.tolist() == pytest.approx([0.5, 1, 1.5, 0.5])
    assert relu.variance_depth[0] == pytest.approx(1 / math.log(2))
    sign = nngp.phases("sign", 1.0, 0.0)
    assert (sign.chi, sign.correlation) == (math.inf, 0)
    assert sign.correlation_depth == pytest.approx(1 / math.log(math.pi / 2), rel=1e-5)
    assert nngp.critical_weight_var("sign", 0.1).isnan()


@pytest.mark.parametrize(("name", "weight_var"), [("tanh", 1.0), ("tanh", 5.0), ("sin", 4.0)])
def test_fixed_points_and_depth_scales_match_a_deep_recursion(name, weight_var):
    found = nngp.phases(name, weight_var, 0.1)
    sigma = (
        weight_var * nngp.kernels(nngp.MLP(130, name, 1, weight_var, 0.1), f64([[1, 0], [0.5, 1]]))
        + 0.1
    )
    correlation = sigma[:, 0, 1] / (sigma[:, 0, 0] * sigma[:, 1, 1]).sqrt()
    assert sigma[-1, 0, 0] == pytest.approx(found.variance.item(), rel=1e-8)
    assert correlation[-1] == pytest.approx(found.correlation.item(), abs=1e-6)
    gap = (correlation - found.correlation).abs()
    layer = int(torch.nonzero(gap < 1e-4)[0])
    assert -1 / (gap[layer + 1] / gap[layer]).log() == pytest.approx(
        found.correlation_depth.item(), rel=0.01
    )


def test_sampled_correlations_follow_the_flow():
    result = findings(
        "experiment=criticality", "experiment.grid=6", "network.depth=8", "draws=1000"
    )
    assert statuses(result) == {"holds"}
    assert set(result.tables["phases"].phase) == {"ordered", "chaotic"}


def chi_by_iteration(fn, weight_var, bias_var):
    """With a plain trapezoid rule, and the variance map run from q = 1."""
    z, q = torch.linspace(-9, 9, 4001, dtype=torch.float64), 1.0
    weights = torch.softmax(-z * z / 2, 0)
    for _ in range(1500):
        q = weight_var * float(weights @ fn(q**0.5 * z).square()) + bias_var
    slope = (fn(q**0.5 * z + 1e-5) - fn(q**0.5 * z - 1e-5)) / 2e-5
    return weight_var * float(weights @ slope.square())


@pytest.mark.parametrize(
    ("activation", "fn", "bias_var"),
    [
        ("sigmoid", torch.sigmoid, 0),
        ("sigmoid", torch.sigmoid, 0.3),
        ("cos", torch.cos, 0),
        ("gelu", torch.nn.functional.gelu, 0.3),
        (None, lambda h: torch.exp(-h * h), 0),
        (None, lambda h: torch.tanh(torch.relu(h - 1) ** 3), 1.0),
        (None, lambda h: 1e-5 * (torch.tanh(h) + 0.3), 0.1),
    ],
)
def test_critical_points_match_an_iterated_variance_map(activation, fn, bias_var):
    found = nngp.critical_weight_var(activation or fn, bias_var).item()
    assert chi_by_iteration(fn, found, bias_var) == pytest.approx(1, abs=1e-6)
    assert chi_by_iteration(fn, 0.98 * found, bias_var) < 0.999


def test_critical_points_at_known_values():
    assert nngp.critical_weight_var("sigmoid", 0).item() == pytest.approx(103.0, abs=0.05)
    # As q* diverges softplus becomes ReLU, and E[φ′²] rises to ½.
    assert nngp.critical_weight_var("softplus", [0, 0.5]).tolist() == pytest.approx([2, 2])
    assert nngp.phases("softplus", 2.0, 0.5).chi.item() == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "weight_var", "bias_var", "dropout"),
    [("tanh", 1.0, 0.1, 0.2), ("erf", 4.0, 0.1, 0.1), ("relu", 1.4, 0, 0.3), ("sign", 1, 0.5, 0.1)],
)
def test_dropout_matches_a_deep_recursion(name, weight_var, bias_var, dropout):
    block = [nl.Dense(weight_var, bias_var), name, nl.Dropout(dropout)]
    x = f64([[1, 0], [0.5, 0.75**0.5]])
    hidden = nngp.kernels(nngp.Sequential(*block * 70), x)[1:-1]  # before the masks
    sigma = weight_var * hidden * (1 + torch.eye(2).double() * dropout / (1 - dropout)) + bias_var
    correlation = sigma[:, 0, 1] / sigma[:, 0, 0]
    found = nngp.phases(name, weight_var, bias_var, weight_var / 2 + bias_var, dropout)
    assert sigma[-1, 0, 0] == pytest.approx(found.variance.item(), rel=1e-8)
    assert correlation[-1] == pytest.approx(found.correlation.item(), abs=1e-6)
    gap = (correlation - found.correlation).abs()
    layer = int(torch.nonzero(gap < 1e-5)[0])
    depth = -1 / (gap[layer + 1] / gap[layer]).log()
    assert depth == pytest.approx(found.correlation_depth.item(), rel=0.01)
    without = nngp.phases(name, weight_var / (1 - dropout), bias_var)
    assert without.correlation > correlation[-1] + 0.01


def test_dropout_leaves_no_critical_correlations():
    rates = [0, 1e-9, 0.01, 0.25]
    critical = nngp.critical_weight_var("relu", dropout=rates)
    assert critical.tolist() == pytest.approx([2 * (1 - rate) for rate in rates])
    found = nngp.phases("relu", critical, dropout=rates)
    assert found.chi.tolist() == pytest.approx([1] * 4)
    assert found.correlation_depth.isfinite().tolist() == [False, True, True, True]
    assert (found.correlation.diff() < 0).all()
    with pytest.raises(ValueError, match=r"^dropout must be at least 0 and below 1"):
        nngp.phases("relu", 2, dropout=1)
