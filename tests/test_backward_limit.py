import math

import pytest
import torch
from conftest import normal_inputs
from laws import Z_BOUND
from torch import nn

import nngp_torch as nngp
from nngp_torch import layers as nl

X, SIGNALS = normal_inputs(3, 4), normal_inputs(2, 8).view(2, 2, 4)
WITH_ZERO = torch.cat([X[:2], 0 * X[:1], X[:1]])
WITH_A_BLANK = torch.cat([SIGNALS, 0 * SIGNALS[..., :3]], 2)


def block(activation="relu"):
    return nl.Residual(activation, nl.Conv(bias_var=0.1), scale=0.7)


def module(n):
    layers = nn.Linear(4, n), nn.GELU(), nn.LayerNorm(n), nn.Linear(n, 3, bias=False)
    return nn.Sequential(*layers)


CASES = {
    "module": (nngp.FromModule(module, [0, 1, 2, "output"]).idealised(), X),
    "resnet": (nngp.ResNet(4, 0.5, activation="gelu", bias_var=0.3, weight_var=1.5), X),
    "tied rnn": (nngp.RNN(activation="erf", weight_var=2.5, bias_var=0.2), SIGNALS.mT),
    "pooled": (nngp.ConvNet(2, readout="average", stride=[1, 2], weight_var=2), SIGNALS),
    "zero input": (nngp.MLP(3, ["tanh", "gelu", "relu"], weight_var=2), WITH_ZERO),
    "blank sites": (nngp.ConvNet(2, activation="erf", readout="average"), WITH_A_BLANK),
    "norm of zero": (nngp.Sequential(nl.Dense(), "gelu", nl.LayerNorm(0.5)), WITH_ZERO),
    "in a row": (nngp.Sequential(nl.Dense(3), "relu", "tanh", "sin", nl.Dense(), "erf"), X),
    "in a row, pooled": (nngp.Sequential(nl.Conv(), "gelu", "erf", nl.AvgPool(2)), SIGNALS),
    "dropout": (
        nngp.Sequential(nl.Dense(), nl.Dropout(0.3), "gelu", nl.Dropout(0.2), "tanh", nl.Dense(2)),
        WITH_ZERO,
    ),
    "nested sums": (
        nngp.Sequential(nl.Conv(), nl.Residual(block(), block("erf")), "relu", nl.GlobalAvgPool()),
        SIGNALS,
    ),
    "concatenated": (
        nngp.Sequential(
            nl.Conv(),
            nl.Concat(["relu", nl.Conv(ratio=2)], ["erf"]),
            nl.LayerNorm(),
            "identity",
            nl.Flatten(),
            nl.Dense(),
            "relu",
        ),
        SIGNALS,
    ),
    "attention": (
        nngp.Sequential(nl.Dense(), "gelu", nl.Attention(scaling="tied", causal=True), "relu"),
        SIGNALS,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_wide_networks_have_the_limits_gradients(name):
    net, x = CASES[name]
    found = nngp.estimate(net, x, 2000, 100, backward=True)
    limit = nngp.estimate(net, x, math.inf, backward=True)
    assert limit.draws == 0
    for sampled, exact in (
        (found.backward_kernels, limit.backward_kernels),
        (found.ntk, limit.ntk),
    ):
        assert not exact.stderr.any()
        allowed = Z_BOUND * sampled.stderr + 1e-7
        assert ((sampled.mean - exact.mean).abs() < allowed).all()
        assert ((sampled.mean - 1.2 * exact.mean).abs() > allowed).flatten(-2).any(-1).all()


def test_relus_closed_form_in_several_tiles(device):
    net, x = nngp.MLP(8, weight_var=2.2, bias_var=0.1), normal_inputs(450, 5).to(device)
    covariances = 2.2 * nngp.kernels(net, x)[:-1] + 0.1
    rho = covariances / nngp.entry_sizes(covariances)
    rho.diagonal(dim1=1, dim2=2).fill_(1)
    slopes = 2.2 * (math.pi - rho.acos()) / (2 * math.pi)
    found = nngp.backward_kernels(net, x)
    torch.testing.assert_close(found, slopes.flip(0).cumprod(0).flip(0), rtol=1e-8, atol=0)


def test_the_ntk_is_the_sum_of_the_layers_products():
    net = nngp.MLP(5, "tanh", weight_var=1.8, bias_var=0.2)
    covariances = 1.8 * nngp.kernels(net, X) + 0.2
    with torch.inference_mode():
        backward = nngp.backward_kernels(net, X)
    expected = (backward * covariances[:-1]).sum(0) + covariances[-1]
    torch.testing.assert_close(nngp.ntk(net, X), expected, rtol=1e-8, atol=0)


def test_gradients_at_the_inputs_are_sampled():
    """With h = x w, δ = Σ v w φ′(x w) / √n, and E[w² cos² w] isn't E[cos² w]."""
    net, x = nngp.Sequential("identity", nl.Dense(), "sin"), torch.ones(1, 1)
    with pytest.raises(ValueError, match="before the first weights"):
        nngp.backward_kernels(net, x)
    found = nngp.estimate(net, x, math.inf, 3000, backward=True).backward_kernels
    mean, stderr = found.mean[0], found.stderr[0]
    assert abs(mean - (1 - 3 / math.e**2) / 2) < Z_BOUND * stderr
    assert abs(mean - (1 + 1 / math.e**2) / 2) > Z_BOUND * stderr


def test_refusals():
    with pytest.raises(ValueError, match="jumps"):
        nngp.backward_kernels(nngp.MLP(2, "sign"), X)
    with pytest.raises(ValueError, match="jumps"):
        nngp.backward_kernels(nngp.Sequential(nl.Dense(), nl.Dropout(0.1), "sign"), X)
    with pytest.raises(ValueError, match="no formula"):
        nngp.backward_kernels(nngp.Sequential(nl.Conv(), nl.MaxPool(2)), SIGNALS)
