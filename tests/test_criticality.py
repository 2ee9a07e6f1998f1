import math

import pytest
import torch
from conftest import f64, findings, statuses

import nngp_torch as nngp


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
