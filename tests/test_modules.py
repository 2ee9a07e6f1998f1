import copy
from collections import OrderedDict
from pathlib import Path

import pandas as pd
import pytest
import torch
from conftest import analyse, job_config, normal_inputs, statuses
from laws import Z_BOUND, is_uniform, largest_z, redraw, sampled_features
from torch import nn

import nngp_torch as nngp
from nngp_torch import lab
from nngp_torch.sampling.ensemble import Ensemble

X = normal_inputs(3, 4)


def gaussian_mlp(width, dimension=4):
    layers = OrderedDict(
        one=nn.Linear(dimension, width),
        act1=nn.ReLU(inplace=True),
        two=nn.Linear(width, width),
        act2=nn.Tanh(),
    )
    for name in ("one", "two"):
        redraw(layers[name], None, 1.5, 0.1)
    return nn.Sequential(layers)


def normed(width):
    return nn.Sequential(
        nn.Linear(4, width), nn.LayerNorm(width, eps=0), nn.Identity(), nn.Dropout(0.5)
    )


def test_an_equal_module_has_the_mlps_law(device):
    module = nngp.FromModule(gaussian_mlp, ["act1", "act2"])
    state = torch.get_rng_state()
    found = sampled_features(nngp.sample(module, X, 4, 4000, device=device))
    assert torch.equal(state, torch.get_rng_state())
    for width, same in ((4, True), (8, False)):
        mlp = nngp.MLP(2, ["relu", "tanh"], 1, 1.5, 0.1)
        assert (
            largest_z(found, sampled_features(nngp.sample(mlp, X, width, 20_000))) < Z_BOUND
        ) == same


def test_layer_norm_and_dropout():
    module = nngp.FromModule(normed, ["2", "3"])
    result = nngp.estimate(module, X, 16, 500)
    assert torch.allclose(result.mean[1].diagonal(), torch.ones(3).double())
    assert ((result.mean[2].diagonal() - 2).abs() < Z_BOUND * result.stderr[2].diagonal()).all()
    assert torch.equal(result.mean, nngp.estimate(module, X, 16, 500).mean)


class Hidden(nn.Module):
    """Its weights are no parameter."""

    def __init__(self, width):
        super().__init__()
        self.weights = torch.randn(4, width)
        self.gain = nn.Parameter(torch.ones(1))
        self.act = nn.Tanh()

    def forward(self, x):
        return self.act(x @ self.weights * self.gain)


def test_tensors_that_are_no_parameters_still_vary():
    assert (
        len(nngp.sample(nngp.FromModule(Hidden, "act"), X, 8, 50).kernels[:, 1, 0, 0].unique())
        == 50
    )


@pytest.mark.parametrize(
    ("build", "layers", "words"),
    [
        (gaussian_mlp, ["act9"], "no 'act9'; it has one, act1"),
        (
            lambda width: torch.default_generator.manual_seed(0) and gaussian_mlp(width),
            ["act1"],
            "same network twice",
        ),
        (lambda width: None, ["act1"], "must return an nn.Module"),
    ],
)
def test_bad_modules_are_named(build, layers, words):
    with pytest.raises(ValueError, match=words):
        nngp.sample(nngp.FromModule(build, layers), X)


def test_convergence_is_calibrated_against_the_measured_covariance():
    config = job_config(
        "network=module",
        "network.build=test_modules:gaussian_mlp",
        "network.layers=[act1,act2]",
        "data=sphere",
        "data.points=3",
        "data.dimension=4",
        "widths=[32,48,64]",
        "draws=250",
        "experiment.limit_error=0.01",
    )
    results = [analyse(config, seed=seed) for seed in range(12)]
    table = pd.DataFrame(
        [row for r in results for name in ("gaussianity", "independence") for row in r.tables[name]]
    )
    assert all(
        is_uniform(p_values) for _, p_values in table[table.layer == 1].groupby("test").p_value
    )
    assert not is_uniform(table.query("layer == 2 and test == 'neuron_dependence'").p_value)
    assert not any("fails" in statuses(result) for result in results)
    assert "not applicable" not in statuses(results[0], "Mean kernel")


def test_from_the_command_line(cli):
    Path("mine.py").write_text(
        "from torch import nn\ndef build(n): return nn.Sequential(nn.Linear(64, n), "
        "nn.LayerNorm(n), nn.GELU())"
    )
    command = "network=module network.build=mine.py:build network.layers=[2] widths=[8,16] draws=100 out=run"
    assert cli(command, plots=True).code == 0
    assert lab.load("run").tables["kernel"].theory.notna().all()


class Moody(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(4, width)
        self.act = nn.Tanh()
        self.silent = bool(torch.rand(()) < 0.1)

    def forward(self, x):
        return self.act(self.linear(x) * (not self.silent))


def test_choices_made_while_building_vary_too():
    silent = nngp.sample(nngp.FromModule(Moody, "act"), X, 4, 500).kernels[:, 1, 0, 0] == 0
    assert abs(silent.double().mean() - 0.1) < Z_BOUND * (0.09 / 500) ** 0.5


class Transformer(nn.Module):
    """Four tokens of one number each."""

    def __init__(self, width):
        super().__init__()
        self.embed = nn.Linear(1, width)
        self.block = nn.TransformerEncoderLayer(width, 2, 2 * width, 0.0, batch_first=True)
        self.head = nn.Linear(width, 3)

    def forward(self, x):
        return self.head(
            input=self.block(src_mask=torch.zeros(4, 4).to(x), src=self.embed(x[..., None]))
        )


def channels_first(width):
    return nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv1d(1, width, 1), nn.ReLU())


@pytest.mark.parametrize("width", [4, 6])
def test_the_axis_that_grows_holds_the_neurons(width):
    net = nngp.FromModule(Transformer, ["block", "head"])
    assert Ensemble(net, X, width).widths == [width, 3]
    assert Ensemble(net.replace(neuron_axis=1), X, width).widths == [4, 4]
    found, told = (nngp.sample(each, X, width, 3) for each in (net, net.replace(neuron_axis=-1)))
    assert torch.equal(found.neurons[1], told.neurons[1])
    assert Ensemble(nngp.FromModule(channels_first, [2]), X, width).widths == [width]


def test_a_build_may_train_and_start_its_readout_at_zero():
    def build(width, steps):
        module = nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 1, bias=False))
        nn.init.zeros_(module[2].weight)
        for _ in range(steps):
            (module(X[:1].float()) - 1).square().sum().div(2).backward()
            with torch.no_grad():
                module[2].weight -= module[2].weight.grad / width
        return module

    before = nngp.sample(nngp.FromModule(lambda n: build(n, 0), [1, 2]), X, 8, 5).kernels
    after = nngp.sample(nngp.FromModule(lambda n: build(n, 1), [1, 2]), X, 8, 5).kernels
    assert not before[:, 2].any()
    # After that step, the output on an input is its hidden kernel with the first.
    assert torch.allclose(after[:, 2].diagonal(dim1=1, dim2=2), after[:, 1, 0] ** 2, atol=1e-6)


def test_convergence_with_a_readout_that_starts_at_zero(cli):
    Path("mine.py").write_text(
        "from torch import nn\ndef build(n):\n    last = nn.Linear(n, 3, bias=False)\n"
        "    nn.init.zeros_(last.weight)\n    return nn.Sequential(nn.Linear(64, n), nn.ReLU(), last)"
    )
    command = "network=module network.build=mine.py:build network.layers=[1,2] widths=[8,16,32]"
    assert cli(f"{command} draws=200 out=run", plots=True).code == 0
    verdicts = lab.load("run").verdicts
    assert list(verdicts.query("layer == 2").claim) == ["Kernel is zero"]
    assert "Kernel error falls as 1/√N" in set(verdicts.claim)


def test_one_finished_model_is_no_build():
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh())
    for build in (lambda n: model, lambda n: copy.deepcopy(model)):
        with pytest.raises(ValueError, match="build gave the same"):
            nngp.sample(nngp.FromModule(build), torch.ones(2, 4), 8, 3)
    assert model[0].weight.dtype == torch.float32


def test_a_token_beyond_the_vocabulary_is_named():
    with pytest.raises(ValueError, match="index out of range"):
        nngp.sample(nngp.FromModule(lambda n: nn.Embedding(5, n)), torch.tensor([[1, 7]]), 8, 3)
