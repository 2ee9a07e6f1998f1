import math

import pytest
import torch
from conftest import f64, normal_inputs
from laws import Z_BOUND, z_of_mean
from scipy import stats

import nngp_torch as nngp
from nngp_torch.sampling.ensemble import Ensemble
from nngp_torch.sampling.precision import PRECISIONS


@pytest.mark.parametrize("name", ["relu", "gelu"])
@pytest.mark.parametrize("exponents", [(40, 40), (-90, -90), (100, -100)])
def test_extreme_inputs(exponents, name, device):
    x = torch.tensor([[2.0**e] for e in exponents], dtype=torch.float32)
    result = nngp.estimate(nngp.MLP(1, name), x, 64, 2000, device=device)
    expected = nngp.kernels(nngp.MLP(1, name), x)
    assert ((result.mean - expected).abs()[1] < Z_BOUND * result.stderr[1]).all()


def test_deep_networks_do_not_underflow(device):
    log2 = nngp.sample(nngp.MLP(200), [[1.0]], 256, 1000, device=device).kernels[:, -1, 0, 0].log2()
    assert abs(log2.mean() + 202.8) < 0.05 + Z_BOUND * 2.9 / 1000**0.5
    assert abs(log2.std() - 2.9) < 0.05 + Z_BOUND * 2.9 / 2000**0.5


def test_errors_of_tiny_kernels_do_not_underflow():
    result = nngp.estimate(nngp.MLP(40, "tanh", weight_var=1e-6), [[1.0]], 512, 400)
    assert abs(result.mean[-1] / 1e-240 - 1) < Z_BOUND * result.stderr[-1] / 1e-240 < 0.2


@pytest.mark.parametrize("name", ["relu", "tanh"])
def test_leaving_float64_is_refused(name):
    with pytest.raises(nngp.AccuracyError, match="underflows float64"):
        nngp.sample(nngp.MLP(200, name, weight_var=0.01), [[1.0]], 16, 10)


@pytest.mark.parametrize("method", ["weights", "conditional"])
@pytest.mark.parametrize("distance", [1e-2, 1e-4, 1e-8, 1e-12])
def test_close_inputs_keep_their_distance(distance, method, device):
    x = f64([[1, 0], [math.cos(distance), math.sin(distance)]])
    h = nngp.sample(nngp.MLP(3, "identity"), x, 16, 4000, method=method, device=device).neurons[3]
    assert z_of_mean((h.diff() / distance).square().mean((1, 2)), 0.5) < Z_BOUND


def test_ordered_networks_keep_shrinking_distances():
    net, x = nngp.MLP(30, "tanh", weight_var=0.5, bias_var=0.3), normal_inputs(2, 3)

    def log_distance(method):
        return nngp.sample(net, x, 16, 2000, method=method).neurons[30][:, 0].diff().abs().log()

    ours, explicit = log_distance("conditional"), log_distance("weights")
    assert explicit.mean() < math.log(1e-7)
    assert z_of_mean(ours - explicit, 0) < Z_BOUND


def test_small_fluctuations_survive():
    values = nngp.sample(nngp.MLP(1, "cos"), [[1e-4]], 64, 4000).kernels[:, 1, 0, 0]
    assert z_of_mean((1 - values) / 1e-8, 1) < Z_BOUND


@pytest.mark.parametrize("method", ["auto", "conditional", "weights"])
@pytest.mark.parametrize("name", ["identity", "relu", "sigmoid", "sign"])
@pytest.mark.parametrize("width", [3, 40])
def test_singular_inputs(width, name, method, device):
    x = torch.cat([normal_inputs(5, 2), normal_inputs(5, 2)[:1], torch.zeros(1, 2)])
    samples = nngp.sample(nngp.MLP(3, name), x, width, 200, method=method, device=device)
    h = samples.neurons[3]
    assert samples.kernels.isfinite().all()
    assert torch.equal(h[..., 0], h[..., 5])
    assert bool(h[..., 6].any()) == (name == "sigmoid")
    if name == "identity":
        assert (torch.linalg.matrix_rank(samples.kernels[:, 3], rtol=1e-10) <= 2).all()


@pytest.mark.parametrize("bias_var", [0, 0.3])
def test_every_level_draws_the_same_networks(bias_var):
    x = torch.cat([normal_inputs(3, 5), torch.zeros(1, 5)])
    ensemble = Ensemble(nngp.MLP(3, "tanh", bias_var=bias_var), x, 64, device="cpu")
    blocks = (ensemble._block(range(2), (level,), 0) for level in PRECISIONS)
    coarse, *finer = (ensemble.packing.kernels(block.packed) for block in blocks)
    assert all(torch.allclose(coarse, kernels, atol=1e-4) for kernels in finer)


# For 25,000 entries whose errors come from only 100 draws: Student's t at the usual 0.2% in all.
MANY_BOUND = stats.t(99).isf(0.001 / 25_000)


@pytest.mark.parametrize("width", [100, 400])
def test_many_inputs_with_one_close_pair(width):
    x = normal_inputs(128, 130)
    net, apart = nngp.MLP(2, "identity"), nngp.estimate(nngp.MLP(2), x, width, 100)
    assert (
        (apart.mean - nngp.kernels(nngp.MLP(2), x)).abs() <= MANY_BOUND * apart.stderr + 1 / width
    ).all()
    x[1] = x[0] + 1e-5
    kernels = nngp.sample(net, x, width, 60, neurons=0).kernels[:, -1]
    assert (
        z_of_mean((kernels[:, 0, 0] + kernels[:, 1, 1] - 2 * kernels[:, 0, 1]) / 1e-10, 1) < Z_BOUND
    )


def test_only_the_networks_that_need_it_are_drawn_again():
    ensemble = Ensemble(nngp.MLP(4, weight_var=2), normal_inputs(4, 8), 12, device="cpu")
    mixed, exact = (
        ensemble._block(range(4000), levels, 2) for levels in (PRECISIONS, PRECISIONS[-1:])
    )
    found, expected = (ensemble.packing.kernels(block.packed) for block in (mixed, exact))
    assert 0 < (found == expected).flatten(1).all(1).double().mean() < 0.9
    assert torch.allclose(found, expected, atol=1e-2, rtol=1e-2)
    assert torch.allclose(mixed.fields[-1].dense(), exact.fields[-1].dense(), atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("distance", [1.0, 1e-5])
def test_grouped_sums_keep_the_mean_its_error_and_close_inputs(distance):
    net, x = nngp.MLP(2, weight_var=2), normal_inputs(21, 5)
    x[1] = x[0] + distance
    result, kernels = nngp.estimate(net, x, 12, 2051), nngp.sample(net, x, 12, 2051).kernels

    def gap(kernel):
        return kernel[-1, 0, 0] + kernel[-1, 1, 1] - 2 * kernel[-1, 0, 1]

    assert torch.allclose(result.mean, kernels.mean(0), rtol=0, atol=1e-5)
    assert float(gap(result.mean) / gap(kernels.mean(0))) == pytest.approx(1, abs=1e-4)
    ratios = result.stderr[1:] * 2051**0.5 / kernels[:, 1:].std(0)
    assert float(ratios.mean()) == pytest.approx(1, abs=Z_BOUND / (2 * 256) ** 0.5)


def test_batch_norm_of_equal_inputs_is_zero():
    net = nngp.Sequential(nngp.layers.Dense(bias_var=1), nngp.layers.BatchNorm(), "sign")
    assert not nngp.sample(net, normal_inputs(1, 5).repeat(3, 1), 50, 20).kernels[:, 1].any()
