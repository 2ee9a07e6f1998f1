"""The limits of users' modules, against the equal built-in networks and against wide modules."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import normal_inputs
from models import TOKENS, gaussian
from torch import nn
from torch.nn import functional as F

import nngp_torch as nngp
from nngp_torch import layers as nl
from nngp_torch.networks.modules.conversion import calls, weighted
from nngp_torch.networks.program.program import NoFormula
from nngp_torch.networks.program.window import Window
from nngp_torch.sampling.ensemble import Ensemble
from nngp_torch.sampling.interpreter import ProgramSampler
from nngp_torch.theory.finite_width.exact_prior import exact_prior

X, X2 = normal_inputs(7, 3).split([4, 3])
IMAGES = normal_inputs(3, 60).view(3, 2, 6, 5)
SEQUENCES = normal_inputs(3, 12).view(3, 4, 3)
VARIANCES = {"weight_var": 1.5, "bias_var": 0.25}  # of `gaussian`
DENSE, CONV = nl.Dense(**VARIANCES), nl.Conv(**VARIANCES)


def assert_equal(first, second, tolerance=1e-9):
    torch.testing.assert_close(first, second, rtol=tolerance, atol=tolerance)


class Written(nn.Module):
    """`forward(parts, *inputs)`, for a list of submodules and parameters."""

    def __init__(self, forward, *parts):
        super().__init__()
        self.written, self.names = forward, [f"part{n}" for n in range(len(parts))]
        for name, part in zip(self.names, parts):
            setattr(self, name, nn.Parameter(part) if isinstance(part, torch.Tensor) else part)

    def forward(self, *inputs):
        return self.written([getattr(self, name) for name in self.names], *inputs)


def drawn(*parts):
    """With Gaussian dense layers and filters, and norms as they come."""
    for part in parts:
        if isinstance(part, nn.Linear | nn.modules.conv._ConvNd):
            gaussian(part)
    return parts


def written(forward, parts, **options):
    return nngp.FromModule(lambda n: Written(forward, *drawn(*parts(n))), "output", **options)


def stack(parts, **options):
    return nngp.FromModule(lambda n: nn.Sequential(*drawn(*parts(n))), **options)


def three(n):
    return nn.Linear(3, n), nn.Linear(n, n), nn.Linear(n, 2)


def through(phi):
    return written(lambda p, x: p[2](phi(p[1](phi(p[0](x))))), three)


def mlp(n):
    layers = nn.Linear(3, n), nn.ReLU(True), nn.Linear(n, n // 3), nn.Tanh(), nn.Linear(n // 3, 2)
    return nn.Sequential(*drawn(*layers))


def default_mlp(n):
    return nn.Sequential(nn.Linear(3, n), nn.ReLU(), nn.Linear(n, n), nn.ReLU(), nn.Linear(n, 1))


MLP = nngp.MLP(2, ["relu", "tanh"], [1, 1 / 3], **VARIANCES)


def test_a_plain_module_has_all_that_the_equal_mlp_has():
    net, y = nngp.FromModule(mlp).for_inputs(X), X[:, 0]
    output = nngp.kernel(MLP, X, readout=True)
    assert_equal(nngp.kernels(net, X), torch.cat([nngp.kernels(MLP, X), output[None]]))
    assert_equal(nngp.kernel(net, X, readout=True), output)
    assert_equal(nngp.kernel(net, X, X2), nngp.kernel(MLP, X, X2, readout=True))
    assert_equal(nngp.ntk(net, X, X2), nngp.ntk(MLP, X, X2))
    assert_equal(nngp.backward_kernels(net, X)[:2], nngp.backward_kernels(MLP, X))
    assert_equal(*(nngp.posterior(each, X, y, X2, 0.1).variance for each in (net, MLP)))
    assert_equal(
        *(
            torch.func.grad(lambda x, n=n: nngp.ntk(n, x, X2).sum())(X)
            for n in (nngp.FromModule(mlp), MLP)
        )
    )
    own, known = nngp.corrections(net, X), nngp.corrections(MLP, X)
    assert_equal(own.mean, torch.cat([known.mean, 1.5 * known.mean[-1:]]))
    assert_equal(own.variance[:3], known.variance)
    assert own.variance[3].isinf().all()
    assert_equal(nngp.kernel(pickle.loads(pickle.dumps(net)), X), output)


def test_the_chosen_layers_need_not_feed_the_output():
    net = nngp.FromModule(mlp, layers=["1"])
    assert_equal(nngp.kernel(net, X), nngp.kernels(MLP, X)[1])
    assert_equal(nngp.kernel(net, X, readout=True), nngp.kernel(MLP, X, readout=True))


@pytest.mark.parametrize("last", [nn.Sigmoid(), nn.LogSoftmax(1)])
def test_hidden_layers_need_no_rule_for_the_output(last):
    net = nngp.FromModule(lambda n: mlp(n).append(last), layers=["1", "3"])
    assert_equal(nngp.kernels(net, X), nngp.kernels(MLP, X))
    assert_equal(nngp.kernel(net, X, X2), nngp.kernel(MLP, X, X2))
    assert_equal(nngp.estimate(net, X, math.inf).mean, nngp.kernels(MLP, X))
    assert_equal(nngp.corrections(net, X).mean, nngp.corrections(MLP, X).mean)
    for of_the_output in (nngp.ntk, lambda *given: nngp.kernel(*given, readout=True)):
        with pytest.raises(NoFormula):
            of_the_output(net, X)


@pytest.mark.parametrize("base_width", [64, 128])
def test_a_multiplier_may_be_one_at_a_width_that_is_read(base_width):
    def build(n):
        first, _, last = drawn(*three(n))
        factor = math.sqrt((n + base_width) / (2 * n))
        return Written(lambda p, x: factor * p[1](p[0](x).relu()), first, last)

    expected = nngp.kernel(nngp.MLP(1, "relu", **VARIANCES), X, readout=True) / 2
    assert_equal(nngp.kernel(nngp.FromModule(build), X), expected)


def zeroed(layer):
    nn.init.zeros_(layer.weight)
    return layer


def test_a_branch_that_starts_at_zero_adds_only_its_bias():
    def build(n):
        first, branch, last = drawn(*three(n))
        return Written(
            lambda p, x: p[2](((h := p[0](x)) + p[1](h.tanh())).relu()), first, zeroed(branch), last
        )

    equal = nngp.MLP(depth=1, activation="relu", weight_var=1.5, bias_var=0.5)
    found = nngp.kernels(nngp.FromModule(build), X)
    assert_equal(found[2], torch.full((4, 4), 0.25, dtype=found.dtype))
    assert_equal(found[-1], 1.5 * nngp.kernel(equal, X) + 0.25)


def test_a_readout_that_starts_at_zero_leaves_the_hidden_layers_their_limit():
    net = nngp.FromModule(lambda n: mlp(n)[:-1].append(zeroed(nn.Linear(n // 3, 1))), ["1", "3"])
    assert_equal(nngp.kernels(net, X), nngp.kernels(MLP, X))
    with pytest.raises(NoFormula, match="start at zero"):
        nngp.ntk(net, X)


def scaled_by_hand(p, x):
    h = F.linear(x / math.sqrt(3), p[0]) * 1.5**0.5 + 0.5 * p[1]
    h = torch.einsum("pi,ij->pj", h.clamp(min=0) * math.sqrt(1.5 / len(p[2])), p[2]) - p[3] / 2
    return (p[4] @ h.relu_().T).T / torch.tensor(len(p[2]) / 1.5).double().sqrt().double() + p[
        5
    ] / 2


def residual(p, x):
    h = p[0](x)
    h = h + 0.5 * p[1](F.gelu(p[3](h)))
    h += p[4](h.tanh())
    return p[2](F.dropout(h.relu(), 0.25))


def rms_by_hand(h):
    return h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 0.1)


def norm_by_hand(h):
    centred = h - h.mean(-1, keepdim=True)
    return centred / (h.var(-1, keepdim=True, unbiased=False) + 0.1).sqrt()


def tanh_gelu(h):
    return 0.5 * h * (1 + torch.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3)))


def convolutions(n, **options):
    return nn.Conv2d(2, n, 3, **options), nn.ReLU(), nn.Conv2d(n, n, 3, **options), nn.ReLU()


CIRCULAR = nl.Conv(padding="circular", stride=2, **VARIANCES)
ADJACENCY = normal_inputs(4, 4)
EQUALS = {
    "by hand": (
        written(
            scaled_by_hand, lambda n: map(torch.randn, [(n, 3), (n,), (n, n), (n,), (2, n), (2,)])
        ),
        nngp.MLP(2, **VARIANCES),
        X,
    ),
    "silu": (through(lambda h: h * h.sigmoid()), nngp.MLP(2, "silu", **VARIANCES), X),
    "tanh-gelu": (through(tanh_gelu), nngp.MLP(2, tanh_gelu, **VARIANCES), X),
    "where": (
        through(lambda h: torch.where(h > 0, h, 0.2 * h)),
        nngp.MLP(2, nngp.leaky_relu(0.2), **VARIANCES),
        X,
    ),
    "logsigmoid": (through(F.logsigmoid), nngp.MLP(2, F.logsigmoid, **VARIANCES), X),
    "frozen norm": (
        through(
            lambda h: (
                F.batch_norm(h, h.new_zeros(h.shape[1]), h.new_ones(h.shape[1]), eps=3).relu() * 2
            )
        ),
        nngp.MLP(2, **VARIANCES),
        X,
    ),
    "residual": (
        written(residual, lambda n: (*three(n), nn.LayerNorm(n), nn.Linear(n, n))),
        nngp.Sequential(
            DENSE,
            nl.Residual(nl.LayerNorm(), "gelu", DENSE, scale=0.5),
            nl.Residual("tanh", DENSE),
            "relu",
            nl.Dropout(0.25),
            DENSE,
        ),
        X,
    ),
    "norms": (
        written(
            lambda p, x: p[2](p[3](norm_by_hand(p[1](rms_by_hand(p[0](x).relu())).relu()))),
            lambda n: (*three(n), nn.RMSNorm(n, 0.2)),
        ),
        nngp.Sequential(
            DENSE, "relu", nl.RMSNorm(0.1), DENSE, "relu", nl.LayerNorm(0.1), nl.RMSNorm(0.2), DENSE
        ),
        X,
    ),
    "cat": (
        written(
            lambda p, x: p[2](torch.cat([p[0](x).relu(), p[1](x).erf()], 1)),
            lambda n: (nn.Linear(3, n), nn.Linear(3, 2 * n), nn.Linear(3 * n, 1)),
        ),
        nngp.Sequential(nl.Concat([DENSE, "relu"], [replace(DENSE, ratio=2), "erf"]), DENSE),
        X,
    ),
    "pooled": (
        stack(
            lambda n: (
                *convolutions(n, padding="same"),
                nn.AvgPool2d(2),
                nn.Flatten(),
                nn.Linear(6 * n, 1),
            )
        ),
        nngp.Sequential(CONV, "relu", CONV, "relu", nl.AvgPool(2), nl.Flatten(), DENSE),
        IMAGES,
    ),
    "circular": (
        stack(
            lambda n: (
                *convolutions(n, padding=1, stride=2, padding_mode="circular"),
                nn.AdaptiveAvgPool2d(1),
                nn.Conv2d(n, 2, 1),
            )
        ),
        nngp.Sequential(CIRCULAR, "relu", CIRCULAR, "relu", nl.GlobalAvgPool(), DENSE),
        IMAGES,
    ),
    "graph": (
        written(lambda p, x: p[2]((ADJACENCY.to(x) @ p[1](p[0](x).relu())).relu()).mean(1), three),
        nngp.Sequential(
            DENSE,
            "relu",
            DENSE,
            nl.Aggregate(ADJACENCY),
            "relu",
            nl.GlobalAvgPool(),
            DENSE,
            channels="last",
        ),
        SEQUENCES,
    ),
    "tokens": (
        written(
            lambda p, x: p[2]((p[0](x) + p[1](torch.arange(4))).relu().sum(1) / 4),
            lambda n: (nn.Embedding(11, n), nn.Embedding(8, n), nn.Linear(n, 2)),
        ),
        nngp.Sequential(nl.Embedding(11, positions=True), "relu", nl.GlobalAvgPool(), DENSE),
        TOKENS,
    ),
    "preprocessed": (
        written(lambda p, x: p[2](p[1](p[0]((x.sin() - 0.5) / 2).relu()).relu()), three),
        None,
        X,
    ),
}


@pytest.mark.parametrize("name", EQUALS)
def test_a_module_has_the_limit_of_the_equal_network(name):
    net, equal, x = EQUALS[name]
    net, features = nngp.networks.network.prepared(net, x)[0], x
    if equal is None:
        equal, features = nngp.MLP(2, **VARIANCES), (x.sin() - 0.5) / 2
    tolerance = 1e-6 if name == "by hand" else 1e-9  # which rounds a factor to float32
    assert_equal(nngp.kernel(net, x), nngp.kernel(equal, features, readout=True), tolerance)
    assert_equal(nngp.ntk(net, x), nngp.ntk(equal, features), tolerance)


def test_named_activations_are_recognised():
    nodes = through(lambda h: 0.5 * h * (1 + torch.erf(h / 2**0.5))).program(X).nodes
    assert [str(getattr(n.operation, "activation", "")) for n in nodes] == [
        "",
        "",
        "gelu",
        "",
        "gelu",
        "",
    ]


def last_token(p, x, shift):
    return p[2](p[1](p[0](x + shift[:, None]).transpose(0, 1).relu())[-1].relu())


SAMPLED = {
    "reflected": (
        stack(
            lambda n: (
                *convolutions(n, padding=1, stride=3, padding_mode="reflect"),
                nn.Upsample(scale_factor=2, mode="bilinear"),
                nn.ConvTranspose2d(n, n, 2, 2, 1, 1),
                nn.Tanh(),
            )
        ),
        IMAGES,
    ),
    "dilated": (
        stack(
            lambda n: (
                nn.Conv1d(4, n, 2, padding=2, dilation=2),
                nn.ELU(),
                nn.AdaptiveAvgPool1d(2),
                nn.Conv1d(n, n, 2, padding=1),
            )
        ),
        SEQUENCES,
    ),
    "volumes": (
        stack(
            lambda n: (
                nn.Conv3d(1, n, 2),
                nn.Mish(),
                nn.AvgPool3d((1, 2, 2), padding=(0, 1, 1)),
                nn.Flatten(),
                nn.Linear(9 * n, n),
            )
        ),
        IMAGES[:, None],
    ),
    "two arguments": (
        written(last_token, lambda n: (*three(n)[:2], nn.Linear(n, n))),
        (SEQUENCES, X[:3]),
    ),
    "einsum": (
        written(
            lambda p, x: (
                torch.einsum("btd,etd->be", p[0](x).relu(), p[1].transpose(1, 2)) / len(p[1]) ** 0.5
            ),
            lambda n: (nn.Linear(3, n), torch.randn(n, n, 4)),
        ),
        SEQUENCES,
    ),
    "padding token": (
        written(
            lambda p, x: p[1]((p[0](x) + p[2]).relu()),
            lambda n: (nn.Embedding(11, n, 5), nn.Linear(n, n), torch.randn(1, 4, n)),
        ),
        TOKENS,
    ),
}


@pytest.mark.parametrize("name", SAMPLED)
def test_wide_modules_have_that_limit(name):
    net, x = SAMPLED[name]
    found = nngp.estimate(net, x, width=128, draws=24, method="weights")
    limit = nngp.kernels(net, x)
    assert ((found.mean - limit).abs() <= 5 * found.stderr + 1e-12).all()
    assert not ((found.mean - 1.5 * limit).abs() <= 5 * found.stderr)[-1].all()


def test_several_arguments_serve_as_x2():
    net, (x, shift) = SAMPLED["two arguments"]
    between = nngp.kernel(net, (x[:1], shift[:1]), (x[1:], shift[1:]))
    assert_equal(between, nngp.kernel(net, (x, shift))[:1, 1:])
    fit = nngp.posterior(net, (x[:2], shift[:2]), X[:2, 0], (x[1:2], shift[1:2]))
    assert_equal(fit.mean, X[1:2, 0])


def test_default_initialisation():
    net, equal = nngp.FromModule(default_mlp), nngp.MLP(2, weight_var=1 / 3, bias_var=[1 / 9, 0])
    with pytest.raises(ValueError, match=r"uniform weights in 0.*idealised"):
        nngp.kernel(net, X)
    assert_equal(nngp.ntk(net.idealised(), X), nngp.ntk(equal, X))

    # The bias that vanishes counts at order 1/N, as a derivative in its variance tells.
    def kernels(bias):
        return nngp.kernels(equal.replace(bias_var=[1 / 9, bias]), X)

    expected = nngp.corrections(equal, X).mean + (kernels(1e-7) - kernels(0)) / 3e-7
    assert_equal(nngp.corrections(net.idealised(), X).mean[:3], expected, 1e-5)


def test_features_at_one_width_take_the_variances_there():
    net = nngp.FromModule(default_mlp).idealised().for_inputs(X)
    equal = nngp.MLP(2, weight_var=1 / 3, bias_var=[1 / 9, 1 / 24])
    own, known = (nngp.estimate(n, X, 8, 50, control_variate=True).mean for n in (net, equal))
    assert_equal(own, torch.cat([known, known[-1:] / 3 + 1 / 24]), 1e-6)
    plain = stack(lambda n: (nn.Linear(3, n, False), nn.ReLU(), nn.Linear(n, 1, False)))
    laws = (exact_prior(each, X[:1], 5) for each in (plain, nngp.MLP(1, weight_var=1.5)))
    assert_equal(*(law.cdf(0.3) for law in laws))


def test_small_gaussian_modules_are_sampled_as_programs():
    net = nngp.FromModule(mlp)
    assert isinstance(Ensemble(net, X, 7)._sampler, ProgramSampler)
    uniform = nngp.FromModule(default_mlp).programs(X)
    with pytest.raises(ValueError, match="must be Gaussian"):
        uniform.conversion(7)
    own, real = (
        nngp.sample(net, X, 7, 1000, seed, method=m) for seed, m in enumerate(["auto", "weights"])
    )
    for first, second in ((own.kernels, real.kernels), (own.kernels**2, real.kernels**2)):
        error = ((first.var(0) + second.var(0)) / 1000).sqrt()
        assert ((first.mean(0) - second.mean(0)).abs() <= 5 * error + 1e-12).all()
        assert ((first.mean(0) - 1.5 * second.mean(0)).abs() > 5 * error)[1].any()


def test_preactivations_have_the_corrections_of_a_linear_layer():
    net = nngp.FromModule(mlp, layers=["2"])
    own = nngp.corrections(net, X)
    known = nngp.corrections(MLP.replace(activation=["relu", "identity"]), X)
    assert_equal(own.variance[1], known.variance[2], 1e-6)


def initialised(initialise):
    def build(n):
        sizes = (3, n), (n, int(0.3 * n)), (int(0.3 * n), 700)
        first, *others = (nn.Linear(*each, bias=False) for each in sizes)
        for each in others:
            initialise(each.weight)
        return nn.Sequential(gaussian(first), nn.ReLU(), others[0], nn.ReLU(), others[1])

    return build


def test_variances_that_only_tend_to_a_limit():
    net = nngp.FromModule(initialised(nn.init.xavier_uniform_))
    assert_equal(nngp.ntk(net, X), nngp.ntk(nngp.MLP(2, weight_var=[1.5, 2 / 1.3, 2]), X))


def test_a_fixed_standard_deviation_needs_match_width():
    build = initialised(lambda weight: nn.init.normal_(weight, std=0.1))
    with pytest.raises(ValueError, match=r"2\.weight grows without bound.*match_width"):
        nngp.kernel(nngp.FromModule(build), X)
    equal = nngp.MLP(2, weight_var=[1.5, 2, 0.6])
    assert_equal(nngp.ntk(nngp.FromModule(build, match_width=200), X), nngp.ntk(equal, X))


def test_frozen_parameters_add_nothing_to_the_ntk():
    net = stack(lambda n: (nn.Linear(3, n).requires_grad_(False), nn.ReLU(), nn.Linear(n, 1)))
    assert_equal(nngp.ntk(net, X), nngp.kernel(net, X))


def test_nor_do_detached_ones():
    net = written(
        lambda p, x: p[2](F.linear(x, p[0].weight.detach(), p[0].bias.data).relu()), three
    )
    assert_equal(nngp.ntk(net, X), nngp.kernel(net, X))


def test_reflected_windows_read_their_tables():
    reads = np.array([[1, 0], [2, 0], [5, 1], [8, 4], [7, 7]])
    a = torch.arange(9.0)[:, None]
    assert torch.equal(Window((9,), (reads,)).patches(a), a[reads])


def changed(change):
    def build(n):
        parts = drawn(*three(n), nn.Linear(n, n))
        with torch.no_grad():
            change(parts)
        return Written(lambda p, x: p[2](p[3](p[1](p[0](x).relu()).relu()).relu()), *parts)

    return nngp.FromModule(build)


REFUSED = {
    "tied": written(lambda p, x: p[2](p[1](p[1](p[0](x)).relu())), three),
    "used before": changed(lambda p: p[3].weight.copy_(p[1].weight)),
    "mean that is not zero": changed(lambda p: p[1].weight.add_(0.01)),
    "uniform": changed(lambda p: p[1].bias.uniform_(-1, 1)),
    "channels": through(lambda h: h * torch.linspace(1, 2, h.shape[1])),
    "as a gain": written(lambda p, x: p[2](p[0](x) * p[1].bias), three),
    r"\(_softmax\)": through(lambda h: h.softmax(1)),
    "two different": written(lambda p, x: p[2]((h := p[0](x)) * p[1](h)), three),
    "bottleneck": stack(lambda n: (nn.Linear(3, n), nn.Linear(n, 4), nn.ReLU(), nn.Linear(4, n))),
    "inputs": written(lambda p, x: p[2](p[0](x - x.mean(0))), three),
    "mixes channels or inputs": through(lambda h: h - h.mean(0)),
    "differs from the module": written(lambda p, x: p[2](p[0](x) / len(x)), three),
    "no simple law": nngp.FromModule(
        initialised(lambda w: nn.init.normal_(w, std=max(0.01, w.shape[1] ** -0.5)))
    ),
    "detached": through(lambda h: h.detach()),
    "changes with the width": through(lambda h: h.clamp(max=h.shape[1] / 100)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_other_modules_are_refused(cause):
    with pytest.raises(ValueError, match=cause):
        nngp.kernel(REFUSED[cause], X)


def test_a_misread_graph_is_refused(monkeypatch):
    def misread(writer, rows, weight, channels):
        return weighted.dense(writer, rows, weight.times(1.001), channels)

    monkeypatch.setattr(calls, "dense", misread)
    with pytest.raises(NoFormula, match="differs from the module"):
        nngp.kernel(nngp.FromModule(mlp), X)
