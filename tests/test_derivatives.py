import math

import pytest
import torch
from conftest import f64, normal_inputs
from torch import func
from torch.autograd import forward_ad, gradcheck, gradgradcheck

import nngp_torch as nngp
from nngp_torch.networks.activations import NAMED, as_activation
from nngp_torch.theory.gaussian import differentiable_moments as moments
from nngp_torch.theory.limit import tiling


def derivative(function, at, order):
    at = f64(at).requires_grad_()
    result = function(at)
    for _ in range(order):
        (result,) = torch.autograd.grad(result, at, create_graph=True)
    return result.item()


def erf_kernel(x, weight_var=1.0, bias_var=1.0):
    """Williams (1997)."""
    covariance = weight_var * x @ x.T / x.shape[1] + bias_var
    root = (1 + 2 * covariance.diagonal()).sqrt()
    return 2 / math.pi * torch.asin(2 * covariance / root / root[:, None])


@pytest.mark.parametrize("activation", ["erf", torch.erf])
def test_the_hessian_of_one_entry(activation):
    def entry(point):
        return nngp.kernel(
            nngp.MLP(1, activation, bias_var=1), point[:1, None], point[1:, None]
        ).sum()

    expected = f64([[-0.34324, 0.31244], [0.31244, -0.12404]])
    for hessian in (func.hessian(entry), lambda at: torch.autograd.functional.hessian(entry, at)):
        assert torch.allclose(hessian(f64([0.3, 0.8])), expected, atol=1e-5)


TRANSFORMS = {
    "grad": func.grad,
    "jacrev": func.jacrev,
    "jacfwd": func.jacfwd,
    "hessian": func.hessian,
    "forward twice": lambda f: func.jacfwd(func.jacfwd(f)),
    "reverse of forward": lambda f: func.jacrev(func.jacfwd(f)),
    "third": lambda f: func.jacfwd(func.hessian(f)),
    "vmap": lambda f: lambda at: func.vmap(f)(torch.stack([at, 2 * at])),
    "vmap of grad": lambda f: lambda at: func.vmap(func.grad(f))(torch.stack([at, 2 * at])),
    "grad of vmap": lambda f: func.grad(lambda at: func.vmap(f)(torch.stack([at, 2 * at])).sum()),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_behind_a_feature_map(transform, device):
    x, y = normal_inputs(4, 2).to(device), f64([1, -1, 0.5], device)

    def ours(p):
        net = nngp.MLP(1, "erf", weight_var=p[0], bias_var=p[1])
        features = (p[1] * x).sin()
        fit = nngp.posterior(net, features[:3], y, features[3:], noise_var=p[0] / 4)
        return (
            nngp.kernel(net, features, readout=True).square().sum() + (fit.mean * fit.variance)[0]
        )

    def by_hand(p):
        k = p[0] * erf_kernel((p[1] * x).sin(), *p) + p[1]
        weights = torch.linalg.inv(k[:3, :3] + p[0] / 4 * torch.eye(3).to(k)) @ k[:3, 3]
        return k.square().sum() + (weights @ y) * (k[3, 3] - weights @ k[:3, 3])

    at, transformed = f64([1.3, 0.6], device), TRANSFORMS[transform]
    assert torch.allclose(transformed(ours)(at), transformed(by_hand)(at), rtol=1e-9)


def test_dual_numbers():
    x, direction = normal_inputs(3, 2), normal_inputs(3, 2, seed=1)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, direction)
        ours = nngp.kernel(nngp.MLP(1, "erf", bias_var=1), dual, readout=True)
        assert torch.allclose(
            *(forward_ad.unpack_dual(k).tangent for k in (ours, erf_kernel(dual)))
        )


def test_bad_members_of_a_batch_are_refused():
    with pytest.raises(ValueError, match=r"^x has a NaN"):
        func.vmap(lambda x: nngp.kernel(nngp.MLP(1), x))(f64([[[1]], [[math.nan]]]))
    with pytest.raises(ValueError, match=r"^weight_var"):
        func.vmap(lambda w: nngp.kernel(nngp.MLP(1, weight_var=w), [[1]]))(f64([1, -1]))


@pytest.mark.parametrize("name", ["relu", "abs", "gelu", "sin", "cos", "tanh", "elu", "hardtanh"])
def test_kernels_and_ntk_against_finite_differences(name, device):
    def matrices(x, weight_var, bias_var):
        net = nngp.MLP(2, name, weight_var=weight_var, bias_var=bias_var)
        return torch.cat([nngp.kernels(net, x).flatten(), nngp.ntk(net, x).flatten()])

    leaves = [f64(t, device).requires_grad_() for t in ([[1, 0.3], [-0.4, 0.8]], 1.7, 0.2)]
    for check in (gradcheck, gradgradcheck):
        assert check(matrices, leaves, eps=1e-4, atol=1e-6, rtol=1e-5, fast_mode=True)


@pytest.mark.parametrize("name", ["relu", "sign", "erf", "gelu", "sin", "cos"])
def test_closed_forms_and_integrals_agree_to_third_order(name):
    def total(phi, t):
        q_u, q_v = t * f64([[1], [2]]), (1 + t * t) * f64([[0.5, 1.5]])
        c = t.sin() * f64([[0.3, -0.5], [0.1, 0.6]])
        parts = [
            moments.mean(phi, q_u),
            moments.mean_square(phi, q_v),
            moments.product(phi, q_u, q_v, c),
        ]
        if name != "sign":
            parts += [moments.mean_square_slope(phi, q_u), moments.slope_product(phi, q_u, q_v, c)]
        return sum(part.sum() for part in parts)

    closed, integrated = NAMED[name], as_activation(NAMED[name].fn)
    for order in range(4):
        expected = derivative(lambda t: total(closed, t), 0.7, order)
        actual = derivative(lambda t: total(integrated, t), 0.7, order)
        assert actual == pytest.approx(expected, rel=1e-7)


def test_second_derivatives_across_tiles(device, monkeypatch):
    for side in ("_CPU_SIDE", "_GPU_SIDE"):
        monkeypatch.setattr(tiling, side, 448)
    assert len(tiling.tiles(500, 500, True, torch.device(device))) > 1
    x, weights = normal_inputs(500, 3).to(device), normal_inputs(500, 500).to(device)
    x[470] = x[3]

    def along(kernel):
        gradient = func.grad(lambda x: (kernel(x).square() * weights).sum())
        return torch.stack(func.jvp(gradient, (x,), (weights[:, :3].clone(),)))

    net = nngp.MLP(1, "erf", bias_var=1)
    expected = along(erf_kernel)
    assert torch.allclose(along(lambda x: nngp.kernel(net, x)), expected)
    assert torch.allclose(along(lambda x: nngp.kernel(net, x, x)), expected)


def test_equal_inputs_have_the_derivatives_that_exist():
    def entry(name, matrix=nngp.kernel):
        net = nngp.MLP(1, name, weight_var=2)
        return lambda t: matrix(net, torch.stack([t.cos(), t.sin()])[None], [[1, 0]]).sum()

    # (sin t + (π − t) cos t) / 2π = ½ − t² / 4 + O(|t|³), and sign's is 1 − 2 |t| / π.
    assert derivative(entry("relu"), 0.0, 2) == pytest.approx(-0.5)
    assert derivative(entry("sign"), 0.0, 1) == 0
    for function, order in ((entry("relu"), 3), (entry("sign"), 2), (entry("relu", nngp.ntk), 2)):
        with pytest.raises(ValueError, match=f"no derivative of order {order} when two inputs"):
            derivative(function, 0.0, order)
    with pytest.raises(ValueError, match="nearly parallel"):
        derivative(entry("hardtanh"), 0.0, 2)


@pytest.mark.parametrize("name", ["erf", "tanh", "silu", "elu", "hardtanh"])
def test_gradients_at_a_zero_input(name):
    def entry(x, bias_var):
        return nngp.kernel(nngp.MLP(2, name, bias_var=bias_var), x.view(1, 1), [[0.8]]).sum()

    zero, step = f64(0.0), f64(1e-6)
    by_input = (entry(step, 0) - entry(-step, 0)) / (2 * step)
    assert derivative(lambda x: entry(x, 0), 0.0, 1) == pytest.approx(by_input.item(), rel=1e-4)
    by_bias = (entry(zero, step) - entry(zero, 0)) / step
    assert derivative(lambda b: entry(zero, b), 0.0, 1) == pytest.approx(by_bias.item(), rel=1e-2)


@pytest.mark.parametrize("activation", ["relu", torch.relu])
def test_a_kink_at_a_zero_input(activation):
    def entry(x, bias_var=0.0):
        return nngp.kernel(nngp.MLP(1, activation, bias_var=bias_var), x.view(1, 1), [[1]]).sum()

    assert derivative(entry, 0.0, 1) == pytest.approx(1 / 4)  # max(x, 0) / 2
    with pytest.raises(ValueError, match="zero"):
        derivative(entry, 0.0, 2)
    with pytest.raises(ValueError, match=r"^bias_var has no finite"):
        derivative(lambda b: entry(f64(0.0), b), 0.0, 1)


def test_a_bias_of_zero_parts_parallel_inputs():
    def entry(other):
        return lambda b: nngp.kernel(nngp.MLP(1, bias_var=b), [[1]], [[other]]).sum()

    assert derivative(entry(2), 0.0, 1) == pytest.approx(0.5)
    assert derivative(entry(1), 0.0, 2) == pytest.approx(0)
    with pytest.raises(ValueError, match=r"^bias_var has no finite derivative of order 2"):
        derivative(entry(2), 0.0, 2)


def test_a_curvature_lost_in_rounding_is_not_needed():
    def entry(t):
        return nngp.kernel(nngp.MLP(1, "sigmoid"), t.view(1, 1), [[1e-7]]).sum()

    assert derivative(entry, 2e-7, 1) == pytest.approx(1e-7 / 16, rel=1e-6)  # ¼ + u v / 16


@pytest.mark.parametrize("size", [1e-120, 1e120])
def test_gradients_at_extreme_scales(size):
    x, gradient = normal_inputs(3, 2), func.grad(lambda x: nngp.kernel(nngp.MLP(2), x).sum())
    assert torch.allclose(gradient(size * x) / size, gradient(x))


@pytest.mark.parametrize("name", ["relu", "erf", "tanh"])
def test_inference_mode(name):
    net, x = nngp.MLP(2, name), normal_inputs(3, 2).requires_grad_()
    with torch.inference_mode():
        assert not nngp.kernel(net, x, readout=True).requires_grad


def test_the_action_stops_at_second_order():
    def log_z(tilt):
        return nngp.log_single_site("identity", [[1.0]], tilt.view(1, 1))

    assert derivative(log_z, 0.2, 2) == pytest.approx(0.5 / 0.8**2)  # −½ log(1 − λ)
    with pytest.raises(ValueError, match="first and second order only"):
        derivative(log_z, 0.2, 3)
