import math

import pytest
import torch
from conftest import normal_inputs
from laws import Z_BOUND, largest_z, z_of_mean
from torch.nn import functional

import nngp_torch as nngp
from nngp_torch import layers as nl
from nngp_torch.sampling import lazy_matrix

X, SIGNALS = normal_inputs(3, 4), normal_inputs(2, 10).view(2, 2, 5)
SINGULAR = torch.cat([X[:1], -2 * X[:1], X[:1]])


def by_autograd(forward, shapes, draws=30_000, law=torch.randn):
    """Kᴸ, each G and the NTK [draws, L + 2, P, P] of explicit networks.

    forward(parameters, probes) gives the outputs and the last layer; probes are added to each h.
    """
    generator = torch.Generator().manual_seed(0)
    weights, probes = shapes
    drawn = [law(draws, *shape, generator=generator, dtype=torch.float64) for shape in weights]
    zeros = [torch.zeros(shape, dtype=torch.float64) for shape in probes]

    def gram(rows):
        return rows.flatten(1) @ rows.flatten(1).T

    def one(parameters):
        (gradients, deltas), a = torch.func.jacrev(forward, (0, 1), has_aux=True)(parameters, zeros)
        deltas = [delta.diagonal().movedim(-1, 0) for delta in deltas]  # each output's own input
        return torch.stack([gram(a) / a[0].numel(), *map(gram, deltas), sum(map(gram, gradients))])

    return torch.vmap(one)(drawn)


def dense(a, weights, bias=0.0):
    return (1.7 / len(weights)) ** 0.5 * a @ weights + 0.2**0.5 * bias


def mlp(x, n, activation=torch.relu, bias=1, **options):
    def forward(parameters, probes):
        a = x
        for w, b, probe in zip(parameters[:3], parameters[4:], probes):
            a = activation(dense(a, w, bias * b) + probe)
        return dense(a, parameters[3], bias * parameters[7])[:, 0], a

    weights = [(4, n), (n, 2 * n), (2 * n, n), (n, 1), (1, n), (1, 2 * n), (1, n), (1, 1)]
    return by_autograd(forward, (weights, [(len(x), m) for m in (n, 2 * n, n)]), **options)


def ours(net, x, width, draws=30_000, **options):
    found = nngp.sample(net, x, width, draws, backward=True, **options)
    return torch.cat([found.kernels[:, -1:], found.backward_kernels, found.ntk[:, None]], 1).cpu()


def distance(a, b):
    """In standard errors, over bounded statistics and products that couple the two passes."""

    def features(matrices):
        unit = b.diagonal(dim1=2, dim2=3).mean((0, 2))[:, None, None]
        bounded = (matrices / unit).tanh()
        coupled = bounded[:, :, 0, [0, -1]].flatten(1)
        return torch.cat(
            [bounded.flatten(1), (coupled[:, None] * coupled[..., None]).flatten(1)], 1
        )

    return largest_z(features(a), features(b))


def our_mlp(activation="relu", bias_var=0.2, **options):
    return nngp.MLP(3, activation, [1, 2, 1], 1.7, bias_var, **options)


@pytest.mark.parametrize(
    ("x", "width", "activation", "bias"),
    [
        (X, 2, torch.relu, 0),
        (X, 5, torch.tanh, 1),
        (SINGULAR, 4, torch.positive, 0),
        (X, 12, torch.relu, 1),
    ],
)
def test_the_law_is_that_of_autograd(x, width, activation, bias, device):
    expected, net = mlp(x, width, activation, bias), our_mlp(activation, 0.2 * bias)
    for method in ("conditional", "weights"):
        assert distance(ours(net, x, width, method=method, device=device), expected) < Z_BOUND


def test_fresh_backward_weights_are_rejected(monkeypatch):
    def independent(context, gradient):
        matrix, gain, transposed = context.product
        fresh = type(matrix)(*matrix._sizes, matrix._normals, None)
        return fresh.times(gradient, gain, not transposed), None, None, None

    monkeypatch.setattr(lazy_matrix._Product, "backward", staticmethod(independent))
    assert distance(ours(our_mlp(), X, 5, method="conditional"), mlp(X, 5)) > 2 * Z_BOUND


@pytest.mark.parametrize("width", [2, 5])
def test_orthogonal_weights(width):
    def haar(*shape, **options):
        draws, rows, columns = shape
        if 1 in shape:
            return torch.randn(shape, **options)
        q, r = torch.linalg.qr(torch.randn(draws, *[max(rows, columns)] * 2, **options))
        return (q * r.diagonal(dim1=1, dim2=2).sign()[:, None])[:, :rows, :columns] * len(
            q[0]
        ) ** 0.5

    expected = mlp(X, width, law=haar)
    assert distance(ours(our_mlp(weights="orthogonal"), X, width), expected) < Z_BOUND
    assert distance(ours(our_mlp(), X, width), expected) > Z_BOUND


@pytest.mark.parametrize("method", ["conditional", "weights"])
def test_a_tied_rnn(method, device):
    x, n = normal_inputs(2, 6).view(2, 3, 2), 5

    def forward(parameters, probes):
        (w, u, b, v, c), a = parameters, x.new_zeros(2, n)
        for step, probe in enumerate(probes):
            a = torch.tanh(dense(a, w, b) + x[:, step] @ u / 2**0.5 + probe)
        return dense(a, v, c)[:, 0], a

    expected = by_autograd(forward, ([(n, n), (2, n), (n,), (n, 1), (1,)], [(2, n)] * 3))
    net = nngp.RNN(activation="tanh", weight_var=1.7, bias_var=0.2)
    assert distance(ours(net, x, n, method=method, device=device), expected) < Z_BOUND
    assert distance(ours(net.replace(tied=False), x, n), expected) > Z_BOUND


@pytest.mark.parametrize("method", ["conditional", "weights"])
@pytest.mark.parametrize("over_batch", [False, True])
def test_convolutions_norms_pooling_and_activations_in_a_row(over_batch, method, device):
    n = 3

    def convolved(a, w):
        return functional.conv1d(a, w, padding=1) / w[0].numel() ** 0.5

    def forward(parameters, probes):
        (first, second, bias, readout), axes = parameters, (0, 2) if over_batch else 1
        h = convolved(torch.sin(SIGNALS + probes[0]), first)
        h = (h - h.mean(axes, True)) / (h.var(axes, keepdim=True, correction=0) + 1e-5).sqrt()
        a = torch.tanh(torch.relu(h + probes[1]) + probes[2])
        a = functional.max_pool1d(a + convolved(a, second) + bias, 2) + probes[3]
        return a.flatten(1) @ readout / (2 * n) ** 0.5, a

    weights = [(n, 2, 3), (n, n, 3), (n, 1), (2 * n,)]
    expected = by_autograd(forward, (weights, [(2, 2, 5), (2, n, 5), (2, n, 5), (2, n, 2)]), 8000)
    norm = nl.BatchNorm() if over_batch else nl.LayerNorm()
    branch = nl.Residual(nl.Conv(bias_var=1))
    net = nngp.Sequential("sin", nl.Conv(), norm, "relu", "tanh", branch, nl.MaxPool(2))
    assert distance(ours(net, SIGNALS, n, 8000, method=method, device=device), expected) < Z_BOUND


@pytest.mark.parametrize(("activation", "excess"), [("relu", 5), ("identity", 2)])
def test_hanin_and_nicas_second_moment(activation, excess):
    net = nngp.MLP(3, activation, weight_var=2 if activation == "relu" else 1)
    first = nngp.sample(net, X[:1], 12, 300_000, backward=True).backward_kernels[:, 0, 0, 0]
    assert z_of_mean(first, 1) < Z_BOUND
    assert z_of_mean(first**2, (1 + excess / 12) ** 3) < Z_BOUND
    assert z_of_mean(first**2, (1 + excess / 12) ** 2) > Z_BOUND


def test_estimate_and_observe_see_the_same_networks(device):
    def observe(chunk):
        return {"gram": chunk.delta[2].mT @ chunk.delta[2], "ntk": chunk.ntk}

    net, options = our_mlp("tanh"), {"backward": True, "device": device}
    each = nngp.sample(net, SINGULAR, 40, 300, **options)
    found = nngp.estimate(net, SINGULAR, 40, 300, observe=observe, **options)
    torch.testing.assert_close(found.mean, each.kernels.mean(0))
    torch.testing.assert_close(found.ntk.variance, each.ntk.var(0))
    torch.testing.assert_close(found.ntk.stderr, found.observed["ntk"].stderr)
    assert torch.allclose(found.backward_kernels.mean[1], found.observed["gram"].mean, atol=1e-5)
    with pytest.raises(ValueError, match="needs backward=True"):
        nngp.estimate(net, X, 40, 300, observe=observe)


@pytest.mark.parametrize(
    "net",
    [
        nngp.MLP(60, "tanh", weight_var=0.3),
        nngp.MLP(40, weight_var=200),
        nngp.ResNet(4, 0.5, bias_var=0.3),
        nngp.Sequential(nl.Dense(trainable=False), nl.Dropout(0.3), "gelu", nl.Dense(2), "erf"),
    ],
    ids=repr,
)
def test_wide_networks_have_the_limits_ntk(net):
    found, expected = nngp.estimate(net, X, 8192, 30, backward=True).ntk, nngp.ntk(net, X)
    assert ((found.mean - expected).abs() < Z_BOUND * found.stderr).all()
    assert (found.stderr < 0.05 * nngp.entry_sizes(expected)).all()


def test_the_limit_of_a_network_without_a_formula():
    """One channel's two sites, for one input: f = Σ v max(h₁, h₂) / √n, with h = x w."""
    x = torch.tensor([[[1.0, -2.0]]], dtype=torch.float64)
    net = nngp.Sequential(nl.Conv(1), nl.MaxPool(2))
    found = nngp.estimate(net, x, math.inf, backward=True, target_error=0.01).ntk
    assert abs(found.mean - 2 * (1 + 4) / 2) < Z_BOUND * found.stderr
    assert found.variance < 0.01 * found.mean**2


def test_the_ntk_behind_a_fixed_width_stays_random():
    """f = v h for one neuron h ~ N(0, 1) of a wide linear layer, so Θ = h² + 2 v²."""
    net = nngp.MLP(2, "identity", fixed_widths={2: 1})
    found = nngp.estimate(net, torch.ones(1, 1), math.inf, 4000, backward=True).ntk
    fourth_moment = 60 + 6 * 2 * 8 + 16 * 60
    assert abs(found.variance - 10) < Z_BOUND * math.sqrt((fourth_moment - 10**2) / 4000)
