import itertools
from functools import cache

import pytest
import torch
from conftest import f64, findings, kernel_error, normal_inputs, nothing_fails, reference, statuses
from laws import Z_BOUND, features, largest_z, redraw, sampled_features, z_of_mean
from torch import nn

import nngp_torch as nngp
from nngp_torch.networks.activations import NAMED

IMAGES, SIGNALS = normal_inputs(2, 24).view(2, 2, 4, 3), normal_inputs(2, 10).view(2, 2, 5)
SEQUENCES, VECTORS = normal_inputs(2, 6).view(2, 3, 2), normal_inputs(2, 3)
VARIANCES = {"weight_var": 1.8, "bias_var": 0.2}


@pytest.mark.parametrize(
    "case", reference("conv"), ids=lambda c: f"{c['network']['padding']}-{c['network']['readout']}"
)
def test_conv_reference_values(case, device):
    actual = nngp.kernel(nngp.ConvNet(**case["network"]), f64(case["x"], device))
    assert kernel_error(actual.cpu(), f64(case["kernel"])) < 1e-11


class PlainConv(nn.Module):
    def __init__(self, x, n, size, stride, padding, readout):
        super().__init__()
        conv, self.readout = nn.Conv2d if x.ndim == 4 else nn.Conv1d, readout
        self.layers = nn.ModuleList(
            conv(m, n, size, stride, size // 2, padding_mode=padding) for m in (x.shape[1], n)
        )

    def forward(self, a):
        for layer in self.layers:
            h = layer(a)
            a = h.relu()
            view = a.flatten(1) if self.readout == "flatten" else a.flatten(2).mean(2)
            yield h[(..., *(extent // 2 for extent in h.shape[2:]))], view


class PlainResNet(nn.Module):
    def __init__(self, x, n):
        super().__init__()
        self.first = nn.Linear(x.shape[1], n)
        self.blocks = nn.ModuleList(nn.Linear(n, n) for _ in range(2))

    def forward(self, x):
        h = self.first(x)
        yield h, h.relu()
        for block in self.blocks:
            h = h + 0.7 * block(h.relu())
            yield h, h.relu()


class PlainRNN(nn.Module):
    def __init__(self, x, n, tied):
        super().__init__()
        cells = [
            nn.ModuleList([nn.Linear(n, n, bias=False), nn.Linear(x.shape[2], n)])
            for _ in range(1 if tied else 3)
        ]
        self.cells, self.n = nn.ModuleList(cells), n

    def forward(self, x):
        a = x.new_zeros(len(x), self.n)
        for step, (recurrent, drive) in zip(x.unbind(1), itertools.cycle(self.cells)):
            h = recurrent(a) + drive(step)
            a = h.relu()
            yield h, a


def drawn(module, generator):
    for layer in (each for each in module.modules() if hasattr(each, "weight")):
        redraw(layer, generator, **VARIANCES)
    return module


@cache
@torch.no_grad()
def plain_features(kind, x, *arguments, draws=4000):
    module, generator = kind(x, *arguments).double(), torch.Generator().manual_seed(1)
    layers = [pair for _ in range(draws) for pair in drawn(module, generator)(x)]
    kernels = torch.stack([a @ a.T / a.shape[1] for _, a in layers])
    neurons = torch.stack([h.T[:2] for h, _ in layers])
    return features(kernels.unflatten(0, (draws, -1)), neurons.unflatten(0, (draws, -1)))


def distance(net, x, width, plain, **options):
    return largest_z(sampled_features(nngp.sample(net, x, width, 32000, **options)), plain)


@pytest.mark.parametrize("method", ["weights", "conditional"])
@pytest.mark.parametrize(
    ("x", "size", "stride", "padding", "readout"),
    [
        (IMAGES, 3, 1, "zeros", "flatten"),
        (IMAGES, 3, 2, "circular", "average"),
        (SIGNALS, 5, 2, "zeros", "average"),
        (SIGNALS, 3, 1, "circular", "flatten"),
        (SIGNALS, 1, 3, "zeros", "flatten"),
    ],
)
def test_conv_has_the_law_of_torchs(x, size, stride, padding, readout, method, device):
    net = nngp.ConvNet(2, size, padding, readout, stride, **VARIANCES)
    plain = plain_features(PlainConv, x, 3, size, stride, padding, readout)
    assert distance(net, x, 3, plain, method=method, device=device) < Z_BOUND
    assert distance(net.replace(weight_var=2.4), x, 3, plain) > Z_BOUND


@pytest.mark.parametrize("method", ["weights", "conditional"])
def test_resnet_has_the_law_of_torchs(method, device):
    net, plain = nngp.ResNet(3, 0.7, **VARIANCES), plain_features(PlainResNet, VECTORS, 4)
    assert distance(net, VECTORS, 4, plain, method=method, device=device) < Z_BOUND
    assert distance(net.replace(branch_scale=1), VECTORS, 4, plain) > Z_BOUND


@pytest.mark.parametrize("method", ["weights", "conditional"])
@pytest.mark.parametrize(("tied", "width"), [(True, 3), (True, 9), (False, 3)])
def test_rnn_has_the_law_of_torchs(tied, width, method, device):
    net = nngp.RNN(1.8, tied, **VARIANCES)
    # Tying shows less as the width grows.
    plain = plain_features(PlainRNN, SEQUENCES, width, tied, draws=4000 * width // 3)
    assert distance(net, SEQUENCES, width, plain, method=method, device=device) < Z_BOUND
    assert distance(net.replace(tied=not tied), SEQUENCES, width, plain) > Z_BOUND


NETWORKS = {
    "conv": (nngp.ConvNet(2, 3, "zeros", "average", 2, **VARIANCES), IMAGES),
    "resnet": (nngp.ResNet(3, 0.7, **VARIANCES), VECTORS),
    "rnn": (nngp.RNN(**VARIANCES), SEQUENCES),
}


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.parametrize("kind", NETWORKS)
def test_every_activation_reaches_its_limit(kind, name):
    net, x = NETWORKS[kind][0].replace(activation=name), NETWORKS[kind][1]
    result, limit = nngp.estimate(net, x, 400, 150), nngp.kernels(net, x)
    assert (
        (result.mean - limit).abs()
        <= Z_BOUND * result.stderr + 3 / 400 * limit.amax((1, 2), keepdim=True)
    ).all()
    assert torch.allclose(nngp.kernel(net, x[:1], x), limit[-1, :1])


@pytest.mark.parametrize("kind", NETWORKS)
def test_derivatives_against_finite_differences(kind):
    def matrices(x, weight_var):
        net = NETWORKS[kind][0].replace(weight_var=weight_var)
        return nngp.kernels(net, x), nngp.ntk(net, x)

    leaves = NETWORKS[kind][1].clone().requires_grad_(), f64(1.8).requires_grad_()
    assert torch.autograd.gradcheck(matrices, leaves, fast_mode=True)


def test_a_linear_rnn_between_times():
    # W^j and W^k are uncorrelated unless j = k, so only equally old inputs meet.
    expected = torch.zeros(3, 3, 2, 2, dtype=torch.float64)
    for t, s in itertools.product(range(3), repeat=2):
        for age in range(min(t, s) + 1):
            driven = 0.7 * SEQUENCES[:, t - age] @ SEQUENCES[:, s - age].T / 2
            expected[t, s] += 1.8**age * (driven + 0.2)
    net = nngp.RNN(0.7, activation="identity", **VARIANCES)
    assert torch.allclose(nngp.time_kernels(net, SEQUENCES), expected, rtol=1e-12)


def test_a_resnet_of_depth_a_thousand():
    linear = nngp.ResNet(1000, "inverse_sqrt_depth", activation="identity")
    assert torch.allclose(
        nngp.kernel(linear, VECTORS), 1.001**999 * VECTORS @ VECTORS.T / 3, rtol=1e-11
    )
    net = linear.replace(activation="relu")
    result = nngp.estimate(net, VECTORS, 64, 100)
    assert (
        (result.mean - nngp.kernels(net, VECTORS)).abs()[-1] < Z_BOUND * result.stderr[-1]
    ).all()


@pytest.mark.parametrize("tied", [True, False])
def test_the_kernel_between_times(tied):
    net = nngp.RNN(tied=tied, activation="tanh", **VARIANCES)
    a = torch.stack(
        list(nngp.sample(net, SEQUENCES, 500, 200, neurons=500).neurons.values()), 1
    ).tanh()
    sampled = torch.einsum("dtim,dsin->dtsmn", a, a) / 500
    slack = Z_BOUND * sampled.std(0) / 200**0.5 + 1 / 500
    assert ((sampled.mean(0) - nngp.time_kernels(net, SEQUENCES)).abs() < slack).all()
    assert (
        (sampled.mean(0) - nngp.time_kernels(net.replace(tied=not tied), SEQUENCES)).abs() > slack
    ).any()


@pytest.mark.parametrize(
    ("net", "x", "build"),
    [
        (NETWORKS["conv"][0], IMAGES, lambda: PlainConv(IMAGES, 96, 3, 2, "zeros", "average")),
        (
            nngp.ConvNet(padding="circular", **VARIANCES),
            SIGNALS,
            lambda: PlainConv(SIGNALS, 96, 3, 1, "circular", "flatten"),
        ),
        (*NETWORKS["resnet"], lambda: PlainResNet(VECTORS, 256)),
    ],
)
def test_ntk_against_autograd(net, x, build):
    module, generator, sampled = build().double(), torch.Generator().manual_seed(0), []
    for _ in range(80):
        view = list(drawn(module, generator)(x))[-1][1]
        outputs = (
            view
            @ torch.randn(view.shape[1], dtype=x.dtype, generator=generator)
            * (1.8 / view.shape[1]) ** 0.5
        )
        rows = zip(
            *(torch.autograd.grad(y, list(module.parameters()), retain_graph=True) for y in outputs)
        )
        # Gradients in the N(0, 1) parameters are these times each parameter's deviation.
        hidden = sum((a * b).sum() * (1.8 / a[0].numel() if a.ndim > 1 else 0.2) for a, b in rows)
        sampled.append((hidden + 1.8 * (view[0] * view[1]).mean() + 0.2).item())
    assert (
        z_of_mean(f64(sampled), nngp.ntk(net, x)[0, 1])
        < Z_BOUND
        < z_of_mean(f64(sampled), 1.3 * nngp.ntk(net, x)[0, 1])
    )


@pytest.mark.parametrize("kind", NETWORKS)
def test_missing_features_are_refused_by_name(kind):
    net, x = NETWORKS[kind]
    for call, feature in (
        (lambda: nngp.corrections(net, x), "corrections"),
        (lambda: nngp.estimate(net, x, control_variate=True), "control_variate"),
        (lambda: nngp.rate(net, x, 1.0), "the rate"),
    ):
        with pytest.raises(ValueError, match=f"such as an MLP, for {feature}"):
            call()


@pytest.mark.parametrize(
    ("kind", "widths"), [("conv", "[4,8,16]"), ("resnet", "[32,64,128]"), ("rnn", "[32,64,128]")]
)
def test_the_experiments_take_any_architecture(kind, widths):
    result = findings(f"network={kind}", f"widths={widths}", "draws=1500", "data.points=3")
    assert nothing_fails(result)
    assert statuses(result, "exactly Gaussian") == {"holds"}
    assert statuses(
        findings(
            f"network={kind}",
            f"widths={widths}",
            "draws=1500",
            "data.points=3",
            "experiment.theory_weight_var=2.5",
        ),
        "Mean kernel tends",
        2,
    ) == {"fails"}
    small = ("data.points=200", "draws=10", "widths=8", "experiment.grid=2")
    assert (
        findings("experiment=regression", f"network={kind}", *small).tables["learning_curve"][-1][
            "estimate"
        ]
        > 0.5
    )


def test_the_recurrent_experiment():
    assert nothing_fails(findings("experiment=recurrent", "draws=1000", "widths=[64,128,256]"))


def test_sign_on_blank_patches_and_shared_prefixes():
    images, sequences = torch.zeros(2, 1, 6, 6).double(), SEQUENCES.clone()
    images[:, 0, 0, :2], sequences[1, :2] = VECTORS[:, :2], sequences[0, :2]
    for net, x in (
        (nngp.ConvNet(3, activation="sign", bias_var=0.1), images),
        (nngp.RNN(activation="sign"), sequences),
    ):
        result = nngp.estimate(net, x, 300, 60)
        assert ((result.mean - nngp.kernels(net, x)).abs() <= Z_BOUND * result.stderr + 0.01).all()
    sequences[1, 0, 0] += 1e-10
    with pytest.raises(nngp.AccuracyError, match="amplifies rounding"):
        nngp.kernels(net, sequences)


@pytest.mark.parametrize("name", ["tanh", "relu"])
def test_tiny_inputs_beside_a_zero_one(name):
    x = f64([0, 1e-30, 1e-30 if name == "tanh" else 1]).view(3, 1, 1).expand(3, 4, 1)
    net = nngp.RNN(activation=name)
    assert 0.5 < nngp.estimate(net, x, 64, 100).mean[-1, 1, 1] / nngp.kernel(net, x)[1, 1] < 2
