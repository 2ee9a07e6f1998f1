from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import findings, normal_inputs, nothing_fails, statuses
from laws import Z_BOUND, largest_z, z_of_mean
from nngp_experiments.gradients_health import health

import nngp_torch as nngp
from nngp_torch import lab, stats
from nngp_torch.sampling import JacobianEnsemble
from nngp_torch.theory import JacobianTheory, exact_gradient_errors

X, CPU = normal_inputs(1, 4), torch.device("cpu")
SMALL = "experiment=gradients", "network.depth=2", "data.points=2", "widths=[64,128,256,512]"


def test_each_kind_of_claim_holds_and_fails_for_a_wrong_theory():
    result = findings(*SMALL, "draws=3000")
    for claim in ("Mean gradients", "Mean NTK", "spread", "second moment", "Jacobian"):
        assert nothing_fails(result, claim)
    assert len(result.verdicts) == 10
    wrong = findings(*SMALL, "draws=1500", "experiment.theory_weight_var=1.15")
    for claim in ("Mean gradients", "Mean NTK", "second moment", "predicted mean"):
        assert statuses(wrong, claim) == {"fails"}
    # Gaussian weights add one to the relative variance for each layer, and orthogonal ones don't.
    variance = next(c for c in result.claims if "variance: gaussian" in c.statement)
    (swapped,) = stats.judge([replace(variance, values=variance.values + 2 / 4)])
    assert swapped.verdict == "fails"


def test_a_bottleneck_keeps_the_ntk_random():
    result = findings(*SMALL, "draws=1500", "network.fixed_widths={1:12}")
    assert statuses(result, "spread") == {"fails"}
    assert "fails" not in statuses(result, "second moment")
    assert "wide Gaussian layers" in result.notes[-1]


@pytest.mark.parametrize(
    ("activation", "bias_var"), [("relu", 0), ("relu", 0.5), (nngp.leaky_relu(0.3), 0)]
)
def test_exact_second_moments_where_layers_can_die(activation, bias_var):
    net = nngp.MLP(3, activation, [1, 1, 4], 1.5, bias_var)
    sampled = nngp.sample(net, X, 3, 100_000, backward=True).backward_kernels.flatten(1)
    squares = (sampled / nngp.backward_kernels(net, X).flatten() - 1).square()
    exact = exact_gradient_errors(nngp.dense_chain(net, X, "")[0], 3)
    for layer in range(3):
        assert z_of_mean(squares[:, layer], exact[layer]) < Z_BOUND
    assert z_of_mean(squares[:, 2], 1.1 * exact[2]) > Z_BOUND


@pytest.mark.parametrize("law", ["gaussian", "orthogonal"])
def test_the_jacobians_law_is_that_of_autograd(law):
    n, draws = 4, 6000
    weights = normal_inputs(2 * draws * n, n).view(draws, 2, n, n)
    if law == "orthogonal":
        q, r = torch.linalg.qr(weights)
        weights = q * r.diagonal(dim1=2, dim2=3).sign()[..., None, :] * n**0.5
    biases = normal_inputs(2 * draws, n, seed=1).view(draws, 2, n)

    def forward(a, weights, biases):
        for w, b in zip(weights, biases):
            a = torch.tanh((2 / n) ** 0.5 * a @ w + 0.3**0.5 * b)
        return a

    x = torch.tensor([2.0, 0, 0, 0], dtype=torch.float64)
    jacobians = torch.vmap(torch.func.jacrev(forward), (None, 0, 0))(x, weights, biases)
    values = torch.linalg.svdvals(jacobians).square()
    expected = torch.stack([values.mean(1), values.square().mean(1)], 1)
    chain, _ = nngp.dense_chain(nngp.MLP(2, "tanh", weight_var=2, bias_var=0.3), X, "")
    ensemble = JacobianEnsemble(chain, law, 1.0, [1.0, 1.0], n, seed=0)
    assert largest_z(ensemble.moments(range(draws), CPU), expected) < Z_BOUND
    assert (
        largest_z(torch.stack([*map(ensemble.eigenvalues, range(150))]), values.flip(1)) < Z_BOUND
    )
    assert (
        largest_z(replace(ensemble, mean_square=0.1).moments(range(draws), CPU), expected) > Z_BOUND
    )


def test_the_jacobians_theory_at_a_fixed_point():
    chain, x = nngp.dense_chain(nngp.MLP(7, weight_var=3), X, "")
    theory, square = JacobianTheory.of(chain, x), np.ones(7)
    assert theory.log10_mean(square) == pytest.approx(7 * np.log10(1.5))
    assert theory.relative_variance(square, "gaussian") == pytest.approx(14)
    assert theory.relative_variance(square, "orthogonal") == pytest.approx(7)


def test_the_jacobian_of_unequal_layers():
    net = "network.activation=erf", "network.ratios=[2,0.5]", "network.bias_var=0.2"
    assert statuses(findings(*SMALL, *net, "draws=1500"), "Jacobian") == {"holds"}


def test_the_statement_on_health():
    names = list("abcde")
    assert "neither" in health(np.array([2.0, 1, 1, 1, 1]), names)
    vanishing = health(0.04 ** np.arange(4.0, -1, -1), names)
    assert vanishing.startswith("Gradients vanish at a to c: at a they have 0.0016 times")
    assert "a factor of 0.2 a layer" in vanishing
    mixed = health(np.array([0, 1e4, 1, 1e4, 1]), names)
    assert "zero at a." in mixed
    assert "explode at b, d:" in mixed


def test_a_module_with_a_narrow_output(tmp_path):
    source = tmp_path / "model.py"
    source.write_text(
        "from torch import nn\n"
        "def build(n):\n"
        "    layers = nn.Linear(64, n, bias=False), nn.Linear(n, 3, bias=False)\n"
        "    for layer in layers:\n"
        "        nn.init.normal_(layer.weight, std=layer.in_features ** -0.5)\n"
        "    return nn.Sequential(layers[0], nn.Tanh(), layers[1])\n"
    )
    module = "network=module", f"network.build={source}:build", "experiment.limit_error=0.015"
    result = findings("experiment=gradients", *module, "data.points=2", "draws=1000")
    assert nothing_fails(result, "Mean NTK")
    assert nothing_fails(result, "spread")


def test_a_uniform_first_layer_has_a_limit_of_its_own(tmp_path):
    source = tmp_path / "model.py"
    source.write_text(
        "from torch import nn\n"
        "def build(n):\n"
        "    first = nn.Linear(2, n, bias=False)\n"
        "    nn.init.uniform_(first.weight, -3, 3)\n"
        "    return nn.Sequential(first, nn.Tanh(), nn.Linear(n, 1))\n"
    )
    module = "network=module", f"network.build={source}:build", "data=circle", "data.points=3"
    assert nothing_fails(findings("experiment=gradients", *module, "draws=500"), "Mean")


def test_shards_draw_the_same_networks(cli):
    job = "experiment=gradients network.depth=1 data.points=2 widths=[16,32] draws=120"
    for shards in (1, 3):
        assert cli(f"{job} shards={shards} out=in_{shards}").code == 0
    whole, parts = lab.load("in_1"), lab.load("in_3")
    for name in ("gradients", "ntk", "jacobian", "second_moments"):
        pd.testing.assert_frame_equal(whole.tables[name], parts.tables[name], rtol=1e-9)


def test_a_limit_out_of_reach_leaves_the_other_claims(tmp_path):
    described = tmp_path / "net.yaml"
    described.write_text("_target_: nngp_torch.Sequential\nlayers: [Dense, BatchNorm, relu]\n")
    sizes = "widths=[16,32,48]", "draws=100", "experiment.limit_error=3e-4"
    result = findings("experiment=gradients", f"network={described}", *sizes)
    assert statuses(result, "Mean") == {"not applicable"}
    assert "not applicable" not in statuses(result, "spread")
