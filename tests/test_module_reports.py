"""The sampled limits of modules, what stands in their way, and the answers that open a report."""

import math
import re
from functools import partial
from itertools import pairwise
from pathlib import Path

import models
import numpy as np
import pytest
import torch
from conftest import findings, normal_inputs, nothing_fails, statuses
from laws import Z_BOUND
from torch import nn

import nngp_torch as nngp
from nngp_torch import lab
from nngp_torch.layers import Dense, Residual
from nngp_torch.networks.network import prepared
from nngp_torch.sampling.ensemble import Ensemble
from nngp_torch.sampling.infinite_width import sampled_limit
from nngp_torch.sampling.modules.wide import WideModule
from nngp_torch.stats.convergence.answers import crossing

X = normal_inputs(3, 2)
OPTIONS = {"seed": 0, "method": "auto", "device": "cpu", "dtype": "auto", "backward": False}
pytestmark = pytest.mark.filterwarnings("ignore:Sampling is slower")


def chain(*sizes):
    """Default layers, with ReLUs between."""
    layers = [each for pair in pairwise(sizes) for each in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def largest_z(found, expected, error=0.0):
    return float(((found[0] - expected).abs() / (found[1] + error + 1e-12))[1:].max())


def limit_of(net, x, target):
    """By sampling, even where there is a formula."""
    return sampled_limit(*prepared(net, x), OPTIONS, None, target, slice(None))


def test_default_layers_have_the_limit_of_their_uniform_first_layer():
    x = torch.tensor([[0.0], [3.0]]).double()
    found = limit_of(nngp.FromModule(lambda n: chain(1, *[n] * 7, 1)), x, 0.003)
    # h = w x + b is symmetric, with variance (x² + 1) / 3. Each later layer has variance × fan-in 1/3.
    variances = (x[:, 0] ** 2 + 1) / 3 / 2 / 6.0 ** torch.arange(7)[:, None]
    variances = torch.cat([variances, variances[-1:] / 3])
    diagonals = (each[1:].diagonal(dim1=1, dim2=2) for each in found[:2])
    assert ((next(diagonals) - variances).abs() < Z_BOUND * next(diagonals)).all()
    w, b = torch.cartesian_prod(*[(torch.arange(1000).double() + 0.5) / 500 - 1] * 2).T
    uniform = (b.relu() * (3 * w + b).relu()).mean()
    gaussian = nngp.kernels(nngp.MLP(1, weight_var=1 / 3, bias_var=1 / 3), x)[1, 0, 1]
    z = (found.kernels[1, 0, 1] - torch.stack([uniform, gaussian])).abs() / found.error[1, 0, 1]
    assert z[0] < Z_BOUND < z[1]


@pytest.mark.parametrize("name", ["gru", "llama"])
def test_a_limit_is_near_the_mean_of_wide_modules(name):
    build, x = models.MODELS[name]
    net = nngp.FromModule(build, match_width=64)
    found, wide = limit_of(net, x, 0.01), nngp.estimate(net, x, 2048, 100)
    assert largest_z(found, wide.mean, wide.stderr) < Z_BOUND
    assert largest_z(found, 1.2 * wide.mean, wide.stderr) > Z_BOUND


class Reading(nn.Module):
    """The readout's input is not contiguous."""

    def __init__(self, width):
        super().__init__()
        self.cell, self.head = nn.GRU(3, width, batch_first=True), nn.Linear(width, 1)

    def forward(self, x):
        return self.head(self.cell(x)[0])


def test_a_readout_is_averaged_over_its_weights():
    found = limit_of(nngp.FromModule(lambda n: models.gaussian(Reading(n))), models.SEQUENCES, 0.01)
    assert found.draws < 1000
    assert torch.allclose(found.kernels[2], 1.5 * found.kernels[1] + 0.25)


class Attending(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.embed = nn.Embedding(11, width)
        self.block = nn.TransformerEncoderLayer(width, heads, width, 0.0, batch_first=True)

    def forward(self, tokens):
        return self.block(self.embed(tokens))


class Rescaled(nn.Module):
    """N(0, 1) weights, as in the NTK's parametrisation."""

    def __init__(self, width, power):
        super().__init__()
        self.first, self.second = (nn.Parameter(torch.randn(n, width)) for n in (2, width))
        self.factor = width**-power

    def forward(self, x):
        return (x @ self.first).tanh() @ self.second * self.factor


def transformed(width):
    """Its graph can't be read."""
    module = chain(2, width, 2, width)
    module[0].weight.data.tanh_()
    return module


@pytest.mark.parametrize(
    ("build", "x", "cause", "has_limit"),
    [
        (lambda n: Attending(n, 2), models.TOKENS, "fixed number of heads: block.self_attn", True),
        (lambda n: Attending(n, n // 16), models.TOKENS, None, True),
        (lambda n: models.gaussian(chain(2, n, 3, n)), X, "bottleneck: 2.weight", True),
        (lambda n: models.gaussian(chain(2, n, 3)), X, "2.weight gives a fixed number", True),
        (lambda n: chain(2, n, n), X, "uniform first layer: 0.weight has only 2 inputs", True),
        (partial(models.gpt2, head_dim=64), models.TOKENS, "fixed standard deviation, 0.02", False),
        (lambda n: nn.GRU(3, n, batch_first=True), models.SEQUENCES, "vanishing", False),
        (partial(Rescaled, power=0.5), X, None, True),
        (partial(Rescaled, power=0.25), X, "grows as N^0.5", False),
        (partial(Rescaled, power=1), X, "vanishing", False),
        (transformed, X, "doesn't fall with the width", True),
    ],
)
def test_obstacles_are_named(build, x, cause, has_limit):
    net, x = prepared(nngp.FromModule(build), x)
    outlook = WideModule(net, partial(Ensemble, x=x)).outlooks[-1]
    assert outlook.has_limit == has_limit
    assert cause in outlook.obstacles[0].cause if cause else not outlook.obstacles
    if not has_limit:
        with pytest.raises(ValueError, match=f"has no limit.*{re.escape(cause)}"):
            limit_of(net, x, None)


def test_a_tied_readout_diverges_and_can_be_left_out():
    net = nngp.FromModule(partial(models.gpt2, head=True), match_width=64)
    with pytest.raises(ValueError, match=r"'output' has no limit.*tied"):
        nngp.estimate(net, models.TOKENS, math.inf)
    narrow, wide = (nngp.estimate(net, models.TOKENS, n, 20).mean[-1, 0, 0] for n in (512, 4096))
    assert wide > 4 * narrow
    assert nngp.estimate(net, models.TOKENS, math.inf, 10, layers=[1, 2]).mean.shape == (2, 2, 2)


def test_two_draws_give_an_honest_limit():
    """h + relu(h) is 2h or h."""
    net, x = nngp.Sequential(Dense(weight_var=1), Residual("relu")), torch.ones(1, 1)
    found = [nngp.estimate(net, x, math.inf, 2, seed) for seed in range(40)]
    assert {each.draws for each in found} == {2}
    assert max(abs(each.mean[-1] - 2.5) / each.stderr[-1] for each in found) < Z_BOUND


def test_a_crossing_is_found_within_its_error():
    widths, generator = 2.0 ** np.arange(5, 9), np.random.default_rng(0)
    distances = np.sqrt(2 / widths + 30 / widths**2)
    for threshold, how in ((0.1, "measured"), (0.01, "extrapolated")):
        exact = (2 + math.sqrt(4 + 120 * threshold**2)) / (2 * threshold**2)
        noisy = distances * (1 + 0.01 * generator.standard_normal((200, 4)))
        found = [crossing(widths, each, 0.01 * distances, threshold) for each in noisy]
        z = np.array([(each.width.estimate - exact) / each.width.stderr for each in found])
        assert {each.how for each in found} == {how}
        assert 0.5 < np.sqrt(np.mean(z**2)) < 1.2
    assert crossing(widths, distances, 0.01 * distances, 0.5).how == "already"
    assert crossing(widths, distances + 1, 0.01 * distances, 0.5).how == "unknown"


def test_the_answers_of_an_mlp_match_its_exact_law():
    """One ReLU layer on one input has d² = 5/N."""
    result = findings("data.points=1", "network.depth=1", "widths=[128,256,512,1024]", "draws=4000")
    rows = {row["quantity"]: row for row in result.tables["answers"]}
    exact = {"width_for_10_percent": 500, "width_for_1_percent": 50_000, "variance_exponent": 0}
    for quantity, value in exact.items():
        assert abs(rows[quantity]["estimate"] - value) < Z_BOUND * rows[quantity]["stderr"]
    assert rows["width_for_1_percent"]["stderr"] < 10_000
    assert "(extrapolated)" in result.answers.sentences[0]


def necked(width):
    return chain(64, width, 3, width, width)


def test_no_true_claim_fails_behind_a_bottleneck():
    module = "network=module", "network.build=test_module_reports:necked"
    result = findings(*module, "widths=[32,64,128,256]", "draws=500", "experiment.limit_error=0.02")
    assert nothing_fails(result)
    assert statuses(result, "Kernel error", 3) == {"not applicable"}
    assert "layers 5 to output, because of a bottleneck: 2.weight" in result.answers.sentences[0]


def test_a_run_without_a_limit_says_why_and_the_fallback_is_one_line(cli):
    Path("mine.py").write_text(
        "from torch import nn\ndef build(n):\n    assert n % 16 == 0\n"
        "    last = nn.Linear(n, n)\n    nn.init.uniform_(last.weight, -0.1, 0.1)\n"
        "    return nn.Sequential(nn.Embedding(16, n), nn.Tanh(), last)"
    )
    command = "network=module network.build=mine.py:build data=tokens data.length=1 draws=100"
    result = cli(f"{command} widths=[32,64] experiment.limit_error=0.02 out=run", plots=True)
    assert result.code == 0
    assert result.out.count("Sampling is slower") == 1
    for text in (result.out, Path("run/report.html").read_text()):
        assert "No limit at layer output, because of a fixed standard deviation" in text
        assert "network.match_width" in text
    answers = lab.load("run").tables["answers"].set_index(["name", "quantity"])
    exponent = answers.loc["output", "variance_exponent"]
    assert abs(exponent.estimate - 1) < Z_BOUND * exponent.stderr + 0.1  # the bias vanishes
    refused = cli(f"{command} widths=[24,32] out=other")
    assert refused.code
    assert "failed at width 24" in refused.err


def gaussian_chain(width):
    return models.gaussian(chain(64, width, width, width))[:-1]


GAUSSIAN_CHAIN = "network.build=test_module_reports:gaussian_chain widths=[16,32] draws=50 out=run"


def test_a_module_is_swept_against_an_equal_mlp(cli):
    mlp = "network.depth=2 network.weight_var=1.5 network.bias_var=0.25 data.points=3"
    assert cli(f"-m network=mlp,module {mlp} {GAUSSIAN_CHAIN}").code == 0
    first, second = (lab.load(f"run/{run}").arrays["kernel_theory"] for run in (0, 1))
    assert np.allclose(first, second)


@pytest.mark.parametrize("experiment", ["corrections", "regression experiment.grid=0"])
def test_other_experiments_take_a_module_with_a_formula(cli, experiment):
    result = cli(f"experiment={experiment} network=module {GAUSSIAN_CHAIN}")
    assert result.code == 0, result.err


def test_a_chain_with_its_output_has_the_predictions_of_relu_layers(cli):
    Path("relus.py").write_text(
        "from torch import nn\ndef build(n):\n"
        "    dense = [nn.Linear(*sizes, bias=False) for sizes in ((64, n), (n, n), (n, 1))]\n"
        "    for each in dense:\n        nn.init.kaiming_normal_(each.weight)\n"
        "    return nn.Sequential(dense[0], nn.ReLU(), dense[1], nn.ReLU(), dense[2])"
    )
    command = "network=module network.build=relus.py:build data.points=1 widths=[16,32] draws=50"
    assert cli(f"{command} out=run").code == 0
    table = lab.load("run").tables["convergence"].query("width == 32")
    predicted = table.set_index(["quantity", "layer"]).predicted
    # Each ReLU layer adds 5/N to the relative variance of the kernel.
    assert list(predicted["excess_kurtosis"]) == pytest.approx([0, 15 / 32, 30 / 32])
    errors = [math.sqrt(5 / 32), math.sqrt(10 / 32), math.nan]
    assert list(predicted["kernel_rms_error"]) == pytest.approx(errors, nan_ok=True)


def with_a_readout(width):
    return models.gaussian(chain(64, width, width, 1))


@pytest.mark.parametrize("layers", ["null", "[1]"])
def test_regression_draws_what_feeds_a_modules_readout(cli, layers):
    command = "experiment=regression experiment.grid=0 data.points=40 experiment.sampled_train=8"
    command += " widths=[256,4096] draws=40 network=module network.build=test_module_reports:"
    assert cli(f"{command}with_a_readout network.layers={layers} out=run").code == 0
    narrow, wide = lab.load("run").tables["finite_width"].estimate
    assert wide < narrow / 2.5  # 1/√N gives 4, and another layer's kernel would level off


@pytest.mark.parametrize("experiment", ["corrections", "posterior"])
def test_experiments_on_activations_say_which_layers_they_need(cli, experiment):
    command = f"experiment={experiment} network=module widths=[16,32] draws=50"
    command += " network.build=test_module_reports:with_a_readout"
    assert "network.layers=[3]" in cli(f"{command} out=default").err
    assert "up to the last" in cli(f"{command} network.layers=[1] out=first").err
    assert cli(f"{command} network.layers=[3] out=last").code == 0
