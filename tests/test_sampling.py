import math
import subprocess
import sys
from functools import cache

import pytest
import torch
from conftest import normal_inputs
from hypothesis import given
from hypothesis import strategies as st
from laws import Z_BOUND, features, largest_z, plain_mlp, sampled_features, z_of_mean

import nngp_torch as nngp
from nngp_torch.sampling.accumulators import JointMoments, Moments

X = normal_inputs(3, 4)
ACTIVATIONS = [torch.relu, torch.tanh, torch.relu]


@cache
def plain_features(width):
    return features(*plain_mlp(X, [width, 2 * width, width], ACTIVATIONS, 1.7, 0.2, draws=8000))


def our_features(width, weight_var=1.7, **options):
    net = nngp.MLP(3, ["relu", "tanh", "relu"], [1, 2, 1], weight_var, 0.2)
    return sampled_features(nngp.sample(net, X, width, draws=30_000, **options))


@pytest.mark.parametrize("method", ["weights", "conditional", "auto"])
@pytest.mark.parametrize("width", [2, 3, 12])
def test_joint_law_of_a_plain_network(width, method, device):
    ours = our_features(width, method=method, device=device)
    assert largest_z(ours, plain_features(width)) < Z_BOUND


def test_the_comparison_rejects_other_laws():
    assert largest_z(our_features(12, weight_var=1.85), plain_features(12)) > Z_BOUND
    assert largest_z(our_features(3), plain_features(2)) > Z_BOUND


@pytest.mark.parametrize("dtype", ["auto", "float64"])
@pytest.mark.parametrize("method", ["weights", "conditional"])
@pytest.mark.parametrize(("name", "gain", "excess"), [("identity", 1, 2), ("relu", 2, 5)])
def test_exact_moments(name, gain, excess, method, dtype, device):
    net = nngp.MLP(3, name, [1, 2, 1], weight_var=gain)
    options = {"method": method, "dtype": dtype, "device": device}
    ratio = nngp.sample(net, [[1.0]], 12, 50_000, **options).kernels[:, -1, 0, 0]
    assert z_of_mean(ratio, 1) < Z_BOUND
    assert z_of_mean(ratio**2, math.prod(1 + excess / n for n in (12, 24, 12))) < Z_BOUND
    assert z_of_mean(ratio**2, 1 + excess / 12) > Z_BOUND


def test_kurtosis_and_atom_at_width_ten():
    h = nngp.sample(nngp.MLP(2, weight_var=2), [[1.0]], 10, 10**6, neurons=1).neurons[2].flatten()
    assert z_of_mean(h**4 / 4, 4.5) < Z_BOUND
    assert z_of_mean((h == 0).double(), 2**-10) < Z_BOUND


@pytest.mark.parametrize(
    ("points", "width", "draws"), [(4, 300, 2000), (70, 200, 100), (300, 500, 20)]
)
def test_numbers_ignore_threads_and_global_settings(points, width, draws, device):
    def run():
        net = nngp.MLP(2, "tanh", bias_var=0.1)
        return nngp.estimate(net, normal_inputs(points, 80), width, draws, device=device)

    first, threads = run(), torch.get_num_threads()
    try:
        torch.set_float32_matmul_precision("medium")
        torch.set_default_dtype(torch.float64)
        for count in (1, 3):
            torch.set_num_threads(count)
            again = run()
            assert torch.equal(again.mean, first.mean)
            assert torch.equal(again.stderr, first.stderr)
            assert torch.get_num_threads() == count
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_num_threads(threads)
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision("highest")


def test_estimate_summarises_the_same_draws_as_sample(device):
    net, x = nngp.MLP(2, "gelu"), normal_inputs(7, 3).to(device)
    samples = nngp.sample(net, x, 200, 1001, device=device)

    def observe(chunk):
        return {"neuron": chunk.h[2][:, 1], "top": torch.linalg.eigvalsh(chunk.kernels)[..., -1]}

    result = nngp.estimate(net, x, 200, 1001, observe=observe, device=device)
    assert result.draws == 1001
    assert result.mean.device == x.device
    assert torch.allclose(result.mean, samples.kernels.mean(0), rtol=1e-12)
    assert torch.allclose(result.stderr, samples.kernels.std(0) / 1001**0.5, atol=1e-14)
    assert torch.allclose(result.observed["neuron"].variance, samples.neurons[2][:, 1].var(0))
    assert result.observed["top"].stderr.shape == (3,)
    assert torch.equal(nngp.sample(net, x, 200, 5, device=device).kernels, samples.kernels[:5])


@pytest.mark.parametrize("width", [100, 1000])
def test_large_kernels_are_those_of_the_neurons(width, device):
    net, x = nngp.MLP(2, "tanh", bias_var=0.1), normal_inputs(601, 700)
    x[600] = x[3]
    samples = nngp.sample(net, x, width, 19, neurons=width, device=device)
    for layer, h in samples.neurons.items():
        assert torch.allclose(samples.kernels[:, layer], h.tanh().mT @ h.tanh() / width, atol=1e-5)
    result = nngp.estimate(net, x, width, 19, device=device)
    assert torch.allclose(result.mean, samples.kernels.mean(0), atol=1e-14)
    assert torch.allclose(result.stderr, samples.kernels.std(0) / 19**0.5, atol=1e-14)


@pytest.mark.parametrize(
    "observe",
    [
        lambda chunk: {"a": chunk.kernels.mean()},
        lambda chunk: {"a": chunk.kernels.log() * math.nan},
        lambda chunk: {"a": "text"},
        lambda chunk: {str(chunk.start): chunk.kernels},
    ],
)
def test_bad_observables_are_refused(observe):
    with pytest.raises(ValueError, match=r"^observe"):
        nngp.estimate(nngp.MLP(1), X, 8, 50_000, observe=observe, device="cpu")


@pytest.mark.parametrize(
    "options",
    [
        {"width": 0},
        {"draws": 0.5},
        {"seed": -1},
        {"method": "fast"},
        {"dtype": "half"},
        {"neurons": 300},
        {"device": "cuda:99"},
        {"device": "tpu"},
    ],
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))}"):
        nngp.sample(nngp.MLP(), X, **options)


def test_memory_does_not_grow():
    script = """
import resource, sys, torch, nngp_torch as nngp
torch.set_num_threads(2)
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
before, x = peak(), torch.eye(4)
nngp.estimate(nngp.MLP(2), x[:1], width=4, draws=10**7, device="cpu")
assert peak() - before < 2e8
wide = nngp.estimate(nngp.MLP(4), x, width=10**6, draws=8, device="cpu")
assert peak() - before < 1e9
assert torch.allclose(wide.mean, nngp.kernels(nngp.MLP(4), x), rtol=0.02)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@given(st.integers(1, 39), st.integers(-250, 250))
def test_merging_equals_one_pass(cut, exponent):
    values = normal_inputs(40, 3) + 1e4
    scaled = values * 10.0**exponent
    merged = Moments.of(scaled[:cut]).merge(Moments.of(scaled[cut:]))
    assert torch.allclose(merged.std / 10.0**exponent, values.std(0), rtol=1e-9)
    joint = JointMoments.of(values[:cut]).merge(JointMoments.of(values[cut:]))
    assert torch.allclose(joint.covariance, values.T.cov(), rtol=1e-9)


@pytest.mark.parametrize(("points", "width"), [(9, 16), (100, 24), (300, 5)])
def test_kernels_are_exactly_symmetric_and_estimates_are_their_means(points, width, device):
    arguments = nngp.MLP(2, "tanh"), normal_inputs(points, 20), width, 20
    kernels = nngp.sample(*arguments, device=device).kernels
    result = nngp.estimate(*arguments, device=device)
    assert all(torch.equal(each, each.mT) for each in (kernels, result.mean, result.stderr))
    assert torch.allclose(result.mean, kernels.mean(0), rtol=0, atol=1e-12)
