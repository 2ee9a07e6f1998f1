"""The limit of compositions of layers: reference values, wide torch networks, and refusals."""

import math

import mpmath
import pytest
import torch
from conftest import f64, kernel_error, normal_inputs, reference
from descriptions import network_of
from laws import Z_BOUND
from torch import func
from torch.autograd import gradcheck, gradgradcheck
from torch.nn import functional

import nngp_torch as nngp
from nngp_torch import layers as nl
from nngp_torch.theory.limit import own_pass, tiling
from nngp_torch.theory.limit.api import NoFormula, neuron_covariances
from nngp_torch.theory.limit.plan import plan_of
from nngp_torch.theory.limit.schedule import Schedule

VECTORS, SIGNALS = normal_inputs(3, 4), normal_inputs(3, 8).view(3, 2, 4)
SIGNED = f64([[1, -0.5, 0, 0], [0, 0, 0, 0], [0.3, 0.3, -1, 0.2], [0, 1, 0, 1]])


@pytest.mark.parametrize("case", reference("layers"), ids=lambda case: case["name"])
def test_reference_values(case, device):
    net, x = network_of(case), f64(case["x"], device)
    assert kernel_error(nngp.kernel(net, x, readout=True).cpu(), f64(case["kernel"])) < 1e-12
    # The reference's own diagonal loses half its digits at a kink.
    assert kernel_error(nngp.ntk(net, x).cpu(), f64(case["ntk"])) < 1e-7


class Plain:
    """One wide network in plain torch, on arrays [P, *sites, channels]. Biases have variance 0.2."""

    WIDTH = 256

    def __init__(self, generator):
        self.generator, self.parameters = generator, []

    def normal(self, *shape, trainable=True):
        values = torch.randn(*shape, generator=self.generator, requires_grad=trainable)
        if trainable:
            self.parameters.append(values)
        return values

    def dense(self, a, ratio=1, trainable=True):
        n = round(self.WIDTH * ratio)
        weights, bias = (
            self.normal(a.shape[-1], n, trainable=trainable),
            self.normal(n, trainable=trainable),
        )
        return a @ weights / a.shape[-1] ** 0.5 + 0.2**0.5 * bias

    def dropout(self, a, rate):
        return a * (torch.rand(a.shape, generator=self.generator) > rate) / (1 - rate)

    def matrices(self, a):
        """The kernel of `a`, and the NTK of a readout of it."""
        outputs = a @ self.normal(a.shape[-1]) / a.shape[-1] ** 0.5
        rows = [torch.autograd.grad(y, self.parameters, retain_graph=True) for y in outputs]
        jacobian = torch.stack([torch.cat([each.flatten() for each in row]) for row in rows])
        return torch.stack([a.detach() @ a.detach().T / a.shape[1], jacobian @ jacobian.T])


def dense(**options):
    return nl.Dense(bias_var=0.2, **options)


def layer_norm(a):
    return functional.layer_norm(a, a.shape[-1:])


def tied_rnn(p, x):
    recurrent, drive, a = p.normal(p.WIDTH, p.WIDTH), p.normal(x.shape[2], p.WIDTH), 0
    for number, step in enumerate(x.unbind(1)):
        memory = a @ recurrent / p.WIDTH**0.5 if number else 0
        a = (memory + step @ drive / x.shape[2] ** 0.5).tanh()
    return a


def flattened_beside_pooled(p, x):
    h = p.dense(x.mT)
    return layer_norm(torch.cat([h.flatten(1), p.dense(h.mean(1), 2)], -1).relu())


def concatenated(p, x, ratios):
    return torch.cat([3 * p.dense(x, ratios[0]), p.dense(x, ratios[1]).abs()], -1)


def concat_layers(ratios):
    return nl.Concat(nl.Dense(9, 1.8, ratios[0]), [dense(ratio=ratios[1]), "abs"])


COMPOSITIONS = {  # a network, its inputs, and the same in plain torch
    "layer norm after an activation": (
        nngp.Sequential(dense(), "softplus", nl.LayerNorm(), dense(), "relu"),
        VECTORS,
        lambda p, x: p.dense(layer_norm(functional.softplus(p.dense(x)))).relu(),
    ),
    "an activation after Concat": (
        nngp.Sequential(concat_layers((0.5, 1.5)), "cos"),
        VECTORS,
        lambda p, x: concatenated(p, x, (0.5, 1.5)).cos(),
    ),
    "a sum of branches with means and unlike groups": (
        nngp.Sequential(nl.Residual(concat_layers((1, 2)), scale=-2, skip=concat_layers((2, 1)))),
        VECTORS,
        lambda p, x: concatenated(p, x, (2, 1)) - 2 * concatenated(p, x, (1, 2)),
    ),
    "an activation after dropout": (
        nngp.Sequential(dense(), nl.Dropout(0.4), "cos", nl.LayerNorm()),
        VECTORS[[0, 0, 1]],
        lambda p, x: layer_norm(p.dropout(p.dense(x), 0.4).cos()),
    ),
    "an activation after dropout and layer norm": (
        nngp.Sequential(dense(), nl.Dropout(0.4), nl.LayerNorm(), "cos"),
        VECTORS[[0, 0, 1]],
        lambda p, x: layer_norm(p.dropout(p.dense(x), 0.4)).cos(),
    ),
    "flattened beside pooled": (
        nngp.Sequential(
            dense(),
            nl.Concat(nl.Flatten(), [nl.GlobalAvgPool(), dense(ratio=2)]),
            "relu",
            nl.LayerNorm(),
        ),
        SIGNALS,
        flattened_beside_pooled,
    ),
    "fixed steps on the inputs, and a frozen layer": (
        nngp.Sequential(
            nl.MaxPool(2), "tanh", nl.Flatten(), dense(trainable=False), "sign", dense(), "gelu"
        ),
        SIGNALS,
        lambda p, x: functional.gelu(
            p.dense(p.dense(functional.max_pool1d(x, 2).tanh().flatten(1), trainable=False).sign())
        ),
    ),
    "signed aggregation of dropped channels": (
        nngp.Sequential(dense(), "relu", nl.Dropout(0.5), nl.Aggregate(SIGNED), nl.Flatten()),
        SIGNALS,
        lambda p, x: (SIGNED.float() @ p.dropout(p.dense(x.mT).relu(), 0.5)).flatten(1),
    ),
    "a tied RNN": (nngp.RNN(activation="tanh"), SIGNALS.mT, tied_rnn),
}


@pytest.mark.parametrize("name", COMPOSITIONS)
def test_against_wide_torch_networks(name):
    (net, x, plain), generator, sampled = COMPOSITIONS[name], torch.Generator().manual_seed(0), []
    for _ in range(150):
        network = Plain(generator)
        sampled.append(network.matrices(plain(network, x.float())))
    sampled, limit = torch.stack(sampled), torch.stack([nngp.kernel(net, x), nngp.ntk(net, x)])
    # At this width the mean is off by O(1/n).
    slack = Z_BOUND * sampled.std(0) / len(sampled) ** 0.5 + limit.abs() / Plain.WIDTH
    assert ((sampled.mean(0) - limit).abs() < slack).all()
    assert ((sampled.mean(0) - 1.15 * limit).abs() > slack).flatten(1).any(1).all()


LAYERS = {
    "Conv": [nl.Conv(stride=2), nl.Conv(padding="circular", dilation=2)],
    "ConvTranspose": [nl.ConvTranspose(2, stride=2)],
    "AvgPool": [nl.AvgPool(2, stride=1)],
    "GlobalAvgPool": ["relu", nl.GlobalAvgPool(), nl.Dense()],
    "Flatten": [nl.Flatten(), nl.RMSNorm()],
    "Aggregate": [nl.Aggregate(SIGNED), nl.Dense(bias_var=0.1)],
    "Residual": [nl.Residual("relu", nl.Dense(), "abs", skip="cos"), nl.Dense()],
    "Concat": [nl.Concat([], ["relu", nl.Dense(ratio=2)])],
    "LayerNorm": ["gelu", nl.LayerNorm(), nl.Dense()],
    "Dropout": [nl.Dropout(0.3), "cos", nl.Dense()],
    "Attention": [nl.Attention(scaling="tied", causal=True)],
}


def around(layers, weight_var=1.3, bias_var=0.2):
    return nngp.Sequential(nl.Dense(weight_var, bias_var), layers, "erf", nl.Dense(weight_var))


@pytest.mark.parametrize("name", LAYERS)
def test_derivatives_against_finite_differences(name, device):
    def matrices(x, weight_var, bias_var):
        net = around(LAYERS[name], weight_var, bias_var)
        fit = nngp.posterior(net, x[:2], [1, -1], x[2:], noise_var=0.1)
        results = nngp.kernels(net, x), nngp.ntk(net, x), fit.mean, fit.variance
        return torch.cat([each.flatten() for each in results])

    leaves = [t.to(device).clone().requires_grad_() for t in (SIGNALS, f64(1.3), f64(0.2))]
    for check in (gradcheck, gradgradcheck):
        assert check(matrices, leaves, eps=1e-5, atol=1e-6, rtol=1e-5, fast_mode=True)


@pytest.mark.parametrize("name", LAYERS)
def test_tiles_and_chunks_change_nothing(name, monkeypatch):
    x, weights = normal_inputs(5, 8).view(5, 2, 4), normal_inputs(5, 5)
    x[3] = x[1]

    def results():
        net = around(LAYERS[name])
        gradient = func.grad(lambda x: (nngp.kernel(net, x) * weights).sum())(x)
        return nngp.kernels(net, x), nngp.ntk(net, x), nngp.kernel(net, x[:2], x), gradient

    whole = results()
    monkeypatch.setattr(tiling, "_CPU_SIDE", 4)
    monkeypatch.setattr(own_pass, "_CROSSED_ENTRIES_AT_ONCE", 32)
    for in_pieces, expected in zip(results(), whole):
        assert torch.allclose(in_pieces, expected, rtol=1e-7, atol=1e-9)


def test_variances_by_layer_have_their_own_derivatives():
    x, weights = f64([[1.0]]).requires_grad_(), f64([1, 2]).requires_grad_()
    nngp.kernel(nngp.MLP(2, "identity", weight_var=weights), x).sum().backward()
    assert (x.grad.item(), weights.grad.tolist()) == (4, [2, 1])


def test_embeddings_compare_tokens_across_two_sets():
    net = nngp.Sequential(nl.Embedding(9, positions=True), nl.GlobalAvgPool())
    # Two of the nine pairs of positions hold equal tokens, and three are equal positions.
    assert nngp.kernel(net, [[1, 2, 2]], [[2, 7, 8]]).item() == pytest.approx(5 / 9)


@pytest.mark.parametrize(
    ("layers", "name"),
    [
        ([nl.Conv(), nl.MaxPool(2)], "MaxPool 1"),
        ([nl.Conv(), nl.BatchNorm()], "BatchNorm 1"),
        ([nl.BatchNorm(), nl.Conv()], "BatchNorm 0"),
        ([nl.Conv(), nl.Residual(nl.Attention())], "Attention 1.0"),
        ([nl.Dropout(0.5), nl.Conv()], "Dropout 0"),
        ([nl.Conv(), "relu", nl.AvgPool(2), "tanh"], "tanh 3"),
        ([nl.Conv(), "relu", nl.Residual(nl.Conv()), "relu"], "relu 3"),
        ([nl.Conv(), nl.Residual("relu")], "Residual 1"),
        (
            [nl.Residual(nl.Conv(stride=2, ratio=2), nl.Flatten(), skip=[nl.Conv(), nl.Flatten()])],
            "Residual 0",
        ),
    ],
)
def test_a_limit_without_a_formula_is_refused_by_name(layers, name):
    for function in (nngp.kernel, nngp.kernels, nngp.ntk):
        with pytest.raises(NoFormula, match=rf"^{name}: .*estimate\(width=math.inf\)"):
            function(nngp.Sequential(layers), SIGNALS)


def test_repeated_inputs_have_separate_dropout_masks():
    net, x = nngp.Sequential(nl.Dense(), nl.Dropout(0.5)), f64([[1], [1]])
    assert nngp.kernel(net, x).tolist() == [[2, 1], [1, 2]]
    assert nngp.kernel(net, x, x).tolist() == [[1, 1], [1, 1]]
    fit = nngp.posterior(net, x, [1, 2], x[:1])
    assert (fit.mean.item(), fit.variance.item()) == pytest.approx((1, 4 / 3))


def test_only_what_precedes_pooling_pairs_all_sites():
    net = nngp.Sequential(nl.Conv(), nl.AvgPool(2), "relu", nl.Conv(), "relu")
    program = net.program(SIGNALS)
    plan = plan_of(program)
    schedule = Schedule(plan.rules, plan.layers)
    crossed = {program.nodes[r.place].name for r in schedule.rules if schedule.crossed[r.slot]}
    assert crossed == {"the input", "Conv 0"}


def test_neurons_are_observed_at_the_central_site():
    x = torch.cat([torch.zeros_like(SIGNALS[:1]), SIGNALS])
    tested, covariances = neuron_covariances(nngp.ConvNet(1, weight_var=2).program(x), x, most=2)
    patches = x[1:3, :, 1:].flatten(1)
    assert tested.tolist() == [1, 2]
    assert torch.allclose(covariances[0], 2 * patches @ patches.T / 6)


@pytest.mark.parametrize("name", ["relu", "tanh", "sign"])
def test_a_silent_site_counts_as_zero(name):
    def kernel(adjacency):
        layers = nl.Dense(), nl.Aggregate(adjacency), nl.LayerNorm(eps=0), name, nl.GlobalAvgPool()
        return nngp.kernel(nngp.Sequential(layers), SIGNALS)

    assert torch.allclose(kernel(SIGNED), kernel(SIGNED[[0, 2, 3]]) * (3 / 4) ** 2)


@pytest.mark.parametrize("name", ["sigmoid", "cos"])
def test_layer_norm_of_a_constant_is_zero(name):
    net = nngp.Sequential(nl.Dense(), name, nl.LayerNorm(), nl.Dense(), "relu")
    assert nngp.kernel(net, [[0.0], [1.0]])[0].tolist() == [0, 0]


@pytest.mark.parametrize("size", [1, 1e-1, 1e-2, 1e-3, 1e-5])
def test_a_cancelling_mean_is_right_or_refused(size):
    net = nngp.Sequential(nl.Dense(), "cos", nl.LayerNorm(eps=0))
    try:
        actual = nngp.kernel(net, [[size], [2 * size]])[0, 1]
    except nngp.AccuracyError:
        assert size < 0.1
        return
    with mpmath.workdps(60):
        q_u, c, q_v = (mpmath.cosh(k * mpmath.mpf(size) ** 2) - 1 for k in (1, 2, 4))
        assert abs(actual - float(c / mpmath.sqrt(q_u * q_v))) < 1e-9


@pytest.mark.parametrize("distance", [1, 1e-2, 1e-4, 1e-6, 1e-9])
def test_cancelling_sites_are_right_or_refused(distance):
    x = torch.stack([VECTORS, VECTORS + distance * VECTORS.flip(1)], -1)
    net = nngp.Sequential(nl.Dense(), nl.Aggregate([[1, -1]]), "relu")
    try:
        actual = nngp.kernel(net, x)
    except nngp.AccuracyError:
        assert distance < 1e-2
        return
    assert kernel_error(actual, nngp.kernel(nngp.MLP(1), x[..., 0] - x[..., 1])) < 1e-9


def test_sign_of_a_difference_that_rounding_decides_is_refused():
    net = nngp.Sequential(nl.Dense(bias_var=0.3), nl.Aggregate([[0.1, 0.2, -0.3]]), "sign")
    with pytest.raises(nngp.AccuracyError, match="sign 2"):
        nngp.kernel(net, [[[0.7, 0.7, 0.7]]])


DEEP = {
    "layer norms": [nl.Dense(), "relu", nl.LayerNorm()] * 100,
    "layer norms of groups": [nl.Dense(), nl.Concat("relu", "erf"), nl.LayerNorm()] * 15,
    "graph": [nl.Dense(2, 0.05), nl.Aggregate(SIGNED.abs()), "tanh"] * 20,
    "pooled signs": [nl.Conv(), "sign", nl.AvgPool(2)] * 2 + [nl.Dense(), "sign"],
    "transformer": [nl.Dense()]
    + [
        nl.Residual(nl.LayerNorm(), nl.Attention(scaling="tied")),
        nl.Residual(nl.LayerNorm(), nl.Dense(), "silu", nl.Dense()),
    ]
    * 24,
}


@pytest.mark.parametrize("name", DEEP)
def test_estimates_of_rounding_let_ordinary_deep_networks_through(name):
    net = nngp.Sequential(DEEP[name])
    nudged = nngp.kernel(net, SIGNALS * (1 + 1e-15 * math.pi))
    assert kernel_error(nngp.kernel(net, SIGNALS), nudged) < 1e-9
