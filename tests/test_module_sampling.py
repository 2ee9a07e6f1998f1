"""Modules drawn from their graphs, against building and running them."""

import copy
import random
import subprocess
import sys
import warnings

import pytest
import torch
from conftest import ROOT, normal_inputs
from laws import Z_BOUND, largest_z, z_of_mean
from models import MASKED, MODELS, TOKENS, gaussian, gpt2
from torch import nn

import nngp_torch as nngp
from nngp_torch.networks.network import prepared

X = normal_inputs(3, 4)
pytestmark = pytest.mark.filterwarnings("error:Sampling is slower")


def output_of(module, x):
    args, kwargs = ((), x) if isinstance(x, dict) else (x if isinstance(x, tuple) else (x,), {})
    output = module(*args, **kwargs)
    output = output if isinstance(output, torch.Tensor) else output[0]
    return output.transpose(0, 1) if isinstance(x, tuple) else output  # that one is sequence first


def plain_kernels(build, x, width, draws):
    torch.manual_seed(0)
    with torch.no_grad():
        outputs = torch.stack(
            [output_of(build(width).double(), x).flatten(1) for _ in range(draws)]
        )
    return outputs @ outputs.mT / outputs.shape[-1]


def distance(a, b):
    def features(kernels):
        standard = ((kernels - b.mean(0)) / (b.std(0) + 1e-4 * b.abs().max())).flatten(1).tanh()
        return torch.cat([standard, standard**2], 1)

    return largest_z(features(a.cpu()), features(b))


def kernels(build, x, width, draws=3000, **options):
    net = nngp.FromModule(build, "output")
    return nngp.sample(net, x, width, draws, **options).kernels[:, -1]


@pytest.mark.parametrize("name", MODELS)
def test_models_that_we_did_not_write(name, device):
    build, x = MODELS[name]
    expected = plain_kernels(build, x, 4, 250)
    for method in ("conditional", "weights"):
        assert distance(kernels(build, x, 4, method=method, device=device), expected) < Z_BOUND
    assert distance(kernels(build, x, 32, 300), expected) > Z_BOUND


class Odd(nn.Module):
    """Tied, transposed, sliced, copied, reused and scaled weights, and writing in place."""

    def __init__(self, width):
        super().__init__()
        self.first = self.last = nn.Parameter(torch.randn(width, 4) / 2)
        self.gates = nn.Linear(width, 2 * width, bias=False)
        nn.init.normal_(self.gates.weight[:width], std=2 * width**-0.5)
        self.gates.weight.data[width:] = torch.randn(width, width) * width**-0.5
        self.twin = copy.deepcopy(self.gates)
        self.square = nn.Parameter(torch.empty(width, width))
        self.square.data = torch.randn(width, width).T

    def forward(self, x):
        h = torch.einsum("pi,ni->pn", x, self.first).tanh()
        gate, value = self.gates(h).chunk(2, 1)
        a = torch.zeros_like(h)
        a[:2] += (gate.sigmoid() * value)[:2]
        a[2] = (self.square / len(self.square) ** 0.5) @ h[2]
        a = a + (a @ self.square).mul_(0.5) + h @ self.twin.weight[: h.shape[1]]
        return (a + 0.3 * torch.randn_like(a)) @ self.last


def test_unusual_uses_of_weights(device):
    expected = plain_kernels(Odd, X, 3, 10_000)
    for method in ("conditional", "weights"):
        assert (
            distance(kernels(Odd, X, 3, 20_000, method=method, device=device), expected) < Z_BOUND
        )

    def untied(width):
        module = Odd(width)
        module.last = Odd(width).first
        return module

    assert distance(kernels(untied, X, 3, 20_000), expected) > Z_BOUND


def default_mlp(width):
    return nn.Sequential(nn.Linear(4, width), nn.ReLU(), nn.Linear(width, width))


def test_uniform_weights_stay_uniform_and_say_so_once():
    expected, net = plain_kernels(default_mlp, X, 2, 3000), nngp.FromModule(default_mlp)
    assert distance(kernels(default_mlp, X, 2, 20_000), expected) < Z_BOUND
    assert distance(nngp.sample(net.idealised(), X, 2, 20_000).kernels[:, -1], expected) > Z_BOUND
    with warnings.catch_warnings(record=True, action="always") as said:
        for width in (64, 128):
            nngp.estimate(net, X, width, 5)
    assert ["2.weight is uniform" in str(each.message) for each in said] == [True]
    with pytest.raises(ValueError, match=r"method conditional.*is uniform"):
        nngp.sample(net, X, 64, method="conditional")


class Hiding(nn.Module):
    def __init__(self, width, trick):
        super().__init__()
        self.linear, self.trick = gaussian(nn.Linear(4, width)), trick
        self.gain = random.choice([1, 1, 1, 1, 1, 1, 0]) if trick == "python" else 1
        if trick == "orthogonal":
            nn.init.orthogonal_(self.linear.weight)
        if trick == "seeded":
            with torch.random.fork_rng([]):
                torch.manual_seed(1)
                nn.init.normal_(self.linear.weight)

    def forward(self, x):
        h = self.linear(x) * self.gain
        if self.trick == "list":
            return torch.tensor(h.tolist(), dtype=h.dtype).tanh()
        return h.relu() if self.trick == "branch" and h.sum() > 0 else h.tanh()


@pytest.mark.parametrize("trick", ["python", "orthogonal", "seeded", "list", "branch"])
def test_what_a_graph_would_miss_is_built_instead(trick):
    random.seed(0)
    expected = plain_kernels(lambda width: Hiding(width, trick), X, 4, 400)
    with pytest.warns(UserWarning, match="built anew for every draw"):
        assert distance(kernels(lambda width: Hiding(width, trick), X, 4, 400), expected) < Z_BOUND


def names(build, x, layers=None):
    return prepared(nngp.FromModule(build, layers), x)[0].names


def test_the_default_layers_are_the_blocks_and_the_output():
    def reusing(width):
        act = nn.Tanh()
        return nn.Sequential(nn.Linear(4, width), act, nn.Linear(width, width), act)

    assert names(default_mlp, X) == ["1", "output"]
    assert names(reusing, X) == names(reusing, X, [1]) == ["1", "1#2"]
    assert names(*MODELS["gpt2"]) == ["transformer.h.0", "transformer.h.1", "output"]
    assert names(*MODELS["encoder"]) == ["embed", "block"]
    assert names(*MODELS["resnet"]) == ["encoder.stages.0", "encoder.stages.1"]


def test_tokens_may_come_as_floats_and_masks_count():
    found = [
        nngp.sample(nngp.FromModule(gpt2), x, 8, 3).kernels
        for x in (TOKENS, TOKENS.double(), MASKED)
    ]
    assert torch.equal(found[0], found[1])
    assert found[0][0, 0].tolist() == [[1, 0.25], [0.25, 1]]
    assert torch.allclose(found[0][:, :, 1, 1], found[2][:, :, 1, 1])
    assert not torch.allclose(found[0][:, 1, 0, 0], found[2][:, 1, 0, 0])


def test_match_width_keeps_variance_times_fan_in():
    def build(width):
        module = nn.Sequential(nn.Linear(4, width), nn.Linear(width, width), nn.Linear(width, 2))
        for parameter in module.parameters():
            nn.init.normal_(parameter, std=0.5)
        return module

    expected = (((X[0].square().sum() + 1) / 4 * 8 + 1) / 4 * 8 + 1) / 4
    for match_width, is_kept in ((8, True), (None, False)):
        found = nngp.sample(nngp.FromModule(build, match_width=match_width), X, 500, 2000)
        assert (z_of_mean(found.kernels[:, -1, 0, 0], expected) < Z_BOUND) == is_kept


def plain_ntks(build, x, width, draws):
    """In N(0, 1) parameters, whose deviations are measured."""
    torch.manual_seed(0)
    modules = [build(width).double() for _ in range(draws)]
    every = zip(*(module.parameters() for module in modules))
    deviations = [torch.stack(each).detach().std(0) for each in every]
    results = []
    for module in modules:
        outputs = output_of(module, x).flatten(1)
        direction = torch.randn_like(outputs[0])
        rows = []
        for f in outputs @ direction / direction.norm():
            found = torch.autograd.grad(
                f, list(module.parameters()), None, True, materialize_grads=True
            )
            rows.append(torch.cat([(g * s).flatten() for g, s in zip(found, deviations)]))
        results.append(torch.stack(rows) @ torch.stack(rows).T)
    return torch.stack(results)


@pytest.mark.parametrize(("build", "x", "draws"), [(Odd, X, 1500), (*MODELS["gpt2"], 200)])
def test_the_ntk_of_a_module_is_that_of_autograd(build, x, draws, device):
    def ours(width, **options):
        net = nngp.FromModule(build, "output")
        return nngp.sample(net, x, width, 2000, backward=True, **options).ntk.cpu().asinh()

    expected = plain_ntks(build, x, 4, draws).asinh()
    for method in ("conditional", "weights"):
        assert distance(ours(4, method=method, device=device), expected) < Z_BOUND
    assert distance(ours(12), expected) > Z_BOUND


def test_a_modules_backward_kernels_are_those_of_the_equal_mlp():
    def build(width):
        layers = nn.Linear(4, width), nn.ReLU(True), nn.Linear(width, width), nn.ReLU(True)
        return gaussian(nn.Sequential(*layers, nn.Linear(width, 1)))

    def backward(net, **options):
        found = nngp.sample(net, X, 5, 20_000, backward=True, **options)
        return torch.cat([found.backward_kernels, found.ntk[:, None]], 1)

    found = backward(nngp.FromModule(build, [1, 3]), method="conditional")
    assert distance(found, backward(nngp.MLP(2, weight_var=1.5, bias_var=0.25))) < Z_BOUND
    assert distance(found, backward(nngp.MLP(2, weight_var=1.7, bias_var=0.25))) > Z_BOUND


def test_a_gpt2_that_no_machine_could_hold():
    script = """
import resource, torch, nngp_torch as nngp
from models import gpt2
net = nngp.FromModule(lambda width: gpt2(width, 64, 50257), match_width=768)
found = nngp.estimate(net, torch.arange(18).view(2, 9), 32768, 2, device="cpu")
print(float(found.mean[-1, 0, 0]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    # A child inherits its parent's peak, so a small process stands between.
    between = (
        "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]], check=True)"
    )
    command = [sys.executable, "-c", between, script]
    variance, kilobytes = map(float, subprocess.check_output(command, cwd=ROOT / "tests").split())
    assert variance == pytest.approx(1, abs=1e-3)  # after the last layer norm
    assert kilobytes < 2e6 * (1024 if sys.platform == "darwin" else 1)


def test_a_frozen_transformer_in_eval_mode_is_read_without_its_fused_path():
    def build(width):
        block = nn.TransformerEncoderLayer(width, 2, width, batch_first=True)
        return gaussian(nn.Sequential(nn.Linear(4, width), block)).eval().requires_grad_(False)

    found = nngp.sample(nngp.FromModule(build), X[None], 8, 3, method="conditional", backward=True)
    assert found.backward_kernels.all()
    assert not found.ntk.any()
    assert torch.backends.mha.get_fastpath_enabled()


def test_large_weights_that_are_set_to_zero_hold_zeros():
    def build(n):
        layer = nn.Linear(n, n, bias=False)
        nn.init.ones_(layer.weight)
        nn.init.zeros_(layer.weight)
        return nn.Sequential(nn.Linear(2, n), layer)

    assert not kernels(build, torch.ones(1, 2), 1024, draws=2, method="weights").any()
