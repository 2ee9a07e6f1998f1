import pytest
import torch
from conftest import f64, normal_inputs, reference
from laws import Z_BOUND, z_of_mean
from torch import nn

import nngp_torch as nngp
from nngp_torch.networks.activations import NAMED
from nngp_torch.theory.limit import tiling


@pytest.fixture
def small_tiles(monkeypatch):
    """300 inputs then span three tiles each way, the last one partly."""
    monkeypatch.setattr(tiling, "_CPU_SIDE", 128)
    monkeypatch.setattr(tiling, "_GPU_SIDE", 128)


def largest_error_on_a_sample(net, x, matrix):
    """Against `kernels` on a few inputs, which uses neither tiles, tables nor interpolated scales."""
    few = [0, 1, 2, 3, 150, 255, 256, len(x) - 1]
    expected = nngp.kernels(net, x[few])[-1]
    norm = expected.diagonal().sqrt().clamp(min=1e-150)
    return ((matrix[few][:, few] - expected).abs() / norm / norm[:, None]).max()


@pytest.mark.parametrize("equal_norms", [False, True])
@pytest.mark.parametrize("name", NAMED)
@pytest.mark.usefixtures("small_tiles")
def test_large_kernels(name, equal_norms, device):
    x = normal_inputs(300, 12).to(device)
    x[1], x[2], x[3] = x[0], -x[0], x[0] + 1e-3 * x[3]
    x = x / x.square().mean(1, keepdim=True).sqrt() if equal_norms else x
    net = nngp.MLP(3, name, weight_var=2.5, bias_var=0.05)
    matrix = nngp.kernel(net, x)
    assert torch.equal(matrix, matrix.T)
    assert largest_error_on_a_sample(net, x, matrix) < 1e-9


@pytest.mark.parametrize(("name", "depth", "weight_var"), [("relu", 500, 2), ("erf", 40, 9)])
def test_deep_networks_on_equal_norms(name, depth, weight_var):
    angles = torch.cat([f64([0, 1e-4, 1e-2, 3.14]), torch.linspace(0.1, 6, 296)])
    x, net = torch.stack([angles.cos(), angles.sin()], 1), nngp.MLP(depth, name, 1, weight_var)
    assert largest_error_on_a_sample(net, x, nngp.kernel(net, x)) < 1e-9


def test_cross_kernels_and_the_readout():
    net, x = nngp.MLP(2, "tanh", weight_var=1.5, bias_var=0.1), normal_inputs(400, 5)
    whole = nngp.kernel(net, x)
    assert torch.allclose(
        nngp.kernel(net, x[:7], x, readout=True), 1.5 * whole[:7] + 0.1, atol=1e-9
    )
    with pytest.raises(ValueError, match=r"^x2"):
        nngp.kernel(net, x, x[:, :2])


@pytest.mark.parametrize("name", ["relu", "erf", "gelu", "cos", "sign", "tanh", "hardtanh"])
def test_gradients_match_finite_differences(name, device):
    def every_kernel(x, weight_var, bias_var):
        net = nngp.MLP(2, name, weight_var=weight_var, bias_var=bias_var)
        return nngp.kernels(net, x), nngp.kernel(net, x[:1], x, readout=True)

    leaves = [
        t.to(device).requires_grad_() for t in (normal_inputs(3, 2, seed=3), f64(1.7), f64(0.2))
    ]
    assert torch.autograd.gradcheck(every_kernel, leaves, eps=1e-5, atol=1e-5, fast_mode=True)


@pytest.mark.usefixtures("small_tiles")
def test_gradients_across_tiles_and_on_the_diagonal():
    x, weights = normal_inputs(300, 4).requires_grad_(), normal_inputs(300, 300)
    (ours,) = torch.autograd.grad((nngp.kernel(nngp.MLP(2, "identity"), x) * weights).sum(), x)
    assert torch.allclose(ours, (weights + weights.T) @ x / 4)
    twins = f64([[1.0], [1.0]]).requires_grad_()
    nngp.kernel(nngp.MLP(1), twins).sum().backward()
    assert twins.grad.flatten().tolist() == pytest.approx([2, 2])
    zero = f64([[0.0], [1.0]]).requires_grad_()
    nngp.kernel(nngp.MLP(1, "erf"), zero)[0, 1].backward()
    assert zero.grad[0, 0].item() == pytest.approx(4 / torch.pi / 3**0.5)


@pytest.mark.parametrize("numerical", [False, True])
@pytest.mark.parametrize("case", reference("ntk"), ids=lambda case: case["network"]["activation"])
def test_ntk_reference_values(case, numerical, device):
    network = case["network"] | (
        {"activation": NAMED[case["network"]["activation"]].fn} if numerical else {}
    )
    actual = nngp.ntk(nngp.MLP(**network), f64(case["x"], device))
    assert torch.allclose(actual.cpu(), f64(case["ntk"]), rtol=1e-7)


def autograd_ntk(x, activation, width, generator):
    layers = [
        nn.Linear(m, n, dtype=x.dtype) for m, n in ((x.shape[1], width), (width, width), (width, 1))
    ]
    parameters = [
        nn.init.normal_(p, generator=generator) for each in layers for p in each.parameters()
    ]
    h = x
    for layer in layers:
        a = h if layer is layers[0] else activation(h)
        h = nn.functional.linear(
            a * (1.5 / layer.in_features) ** 0.5, layer.weight, 0.1**0.5 * layer.bias
        )
    rows = [torch.autograd.grad(output, parameters, retain_graph=True) for output in h[:, 0]]
    jacobian = torch.stack([nn.utils.parameters_to_vector(row) for row in rows])
    return jacobian @ jacobian.T


@pytest.mark.parametrize("name", ["gelu", "tanh", "sin"])
def test_ntk_of_wide_torch_networks(name):
    x, generator = normal_inputs(2, 3), torch.Generator().manual_seed(0)
    sampled = torch.stack([autograd_ntk(x, NAMED[name], 256, generator) for _ in range(60)])
    net = nngp.MLP(2, name, weight_var=1.5, bias_var=0.1)
    for mu, nu in ((0, 0), (0, 1)):
        assert z_of_mean(sampled[:, mu, nu], nngp.ntk(net, x)[mu, nu]) < Z_BOUND
    assert z_of_mean(sampled[:, 0, 0], 1.2 * nngp.ntk(net, x)[0, 0]) > Z_BOUND


@pytest.mark.parametrize("activation", ["sign", torch.sign, lambda h: h.detach().tanh() + 0 * h])
def test_activations_without_an_ntk_are_refused(activation):
    with pytest.raises(ValueError, match="no NTK"):
        nngp.ntk(nngp.MLP(2, activation), normal_inputs(2, 3))


def test_a_crowd_of_nearly_parallel_inputs_at_a_kink():
    x, net = 1 + 0.01 * normal_inputs(300, 12), nngp.MLP(1, "selu")
    assert largest_error_on_a_sample(net, x, nngp.kernel(net, x)) < 1e-9
