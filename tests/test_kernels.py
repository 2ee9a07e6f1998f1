import math

import mpmath
import numpy as np
import pytest
import torch
from conftest import f64, kernel_error, normal_inputs, reference
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate
from torch.nn import functional

import nngp_torch as nngp
from nngp_torch.networks.activations import NAMED

X2 = math.sqrt(2) * torch.eye(2, dtype=torch.float64)
CLOSED = [name for name, activation in NAMED.items() if activation.closed_form]


def awkward_inputs(variance):
    angles = f64([0, 0, 1e-7, 1e-3, 0.2, 1.5, math.pi - 1e-4, 0, 0])
    lengths = f64([1, 1, 1, 1.01, 0.3, 1, 1, -0.5, 0])[:, None]
    return math.sqrt(2 * variance) * lengths * torch.stack([angles.cos(), angles.sin()], 1)


@pytest.mark.parametrize("case", reference("kernels"), ids=lambda case: str(case["network"]))
def test_reference_values(case, device):
    actual = nngp.kernels(nngp.MLP(**case["network"]), f64(case["x"], device))
    assert actual.device == torch.device(device)
    assert kernel_error(actual.cpu(), f64(case["kernels"])) < 1e-9


@pytest.mark.parametrize("variance", [1e-6, 1, 100])
@pytest.mark.parametrize("name", CLOSED)
def test_numerical_integrals_match_closed_forms(name, variance):
    x = awkward_inputs(variance)
    closed = nngp.kernels(nngp.MLP(1, name), x)
    assert kernel_error(nngp.kernels(nngp.MLP(1, NAMED[name].fn), x), closed) < 1e-9


def by_scipy(fn, su, sv, rho, kinks):
    """Nested QUADPACK, over v given u."""
    rest = sv * math.sqrt(1 - rho**2)

    def average(g, points):
        points = [p for p in points if abs(p) < 9]
        weighted = lambda z: g(z) * math.exp(-z * z / 2) / math.sqrt(2 * math.pi)  # noqa: E731
        return integrate.quad(weighted, -9, 9, points=points, epsabs=1e-12, limit=200)[0]

    def given_u(z):
        mean = sv * rho * z
        inner = average(lambda w: fn(mean + rest * w), [(k - mean) / rest for k in kinks])
        return fn(su * z) * inner

    return average(given_u, [k / s for k in kinks for s in (su, sv * rho)])


SCALAR = {
    "tanh": math.tanh,
    "sigmoid": lambda h: 1 / (1 + math.exp(-h)),
    "silu": lambda h: h / (1 + math.exp(-h)),
    "softplus": lambda h: max(h, 0) + math.log1p(math.exp(-abs(h))),
    "elu": lambda h: h if h > 0 else math.expm1(h),
    "selu": lambda h: 1.0507009873554805 * (h if h > 0 else 1.6732632423543772 * math.expm1(h)),
    "hardtanh": lambda h: min(1, max(-1, h)),
    "leaky_relu": lambda h: max(h, 0.01 * h),
    "cos": math.cos,
}


@pytest.mark.parametrize(("su", "sv", "rho"), [(10, 9, 0.9995), (0.7, 3, -0.97)])
@pytest.mark.parametrize("name", SCALAR)
def test_against_quadpack(name, su, sv, rho):
    x = math.sqrt(2) * f64([[su, 0], [sv * rho, sv * math.sqrt(1 - rho**2)]])
    actual = nngp.kernels(nngp.MLP(1, name), x)[1]
    expected = by_scipy(SCALAR[name], su, sv, rho, kinks=[-1, 0, 1])
    assert abs(actual[0, 1] - expected) < 1e-9 * (actual[0, 0] * actual[1, 1]).sqrt()


def test_known_values():
    tanh = nngp.kernels(nngp.MLP(1, "tanh"), [[1.0], [10.0]])[1].diagonal()
    assert tanh.tolist() == pytest.approx([0.3942944904, 0.9205368634], abs=1e-10)
    assert nngp.kernels(nngp.MLP(1, torch.relu), X2)[1, 0, 1] == pytest.approx(
        1 / 2 / math.pi, 1e-9
    )
    huge = torch.full((2, 1), 2.0**40, dtype=torch.float32)
    assert torch.allclose(nngp.kernels(nngp.MLP(1), huge)[1], f64(2.0**79), rtol=1e-14)
    zero = nngp.kernels(nngp.MLP(1), np.array([[0], [1]]))[1]
    assert torch.allclose(zero, f64([[0, 0], [0, 0.5]]), rtol=1e-14, atol=0)


@pytest.mark.parametrize(
    ("fn", "kinks"),
    [(functional.relu6, [6]), (functional.hardswish, [-3, 3]), (lambda h: h > 0.7, [0.7])],
)
def test_undeclared_kinks_are_found(fn, kinks):
    x = awkward_inputs(9)[[0, 3, 4, 6]]
    declared = nngp.kernels(nngp.MLP(1, nngp.Activation(fn, kinks=kinks)), x)
    assert kernel_error(nngp.kernels(nngp.MLP(1, fn), x), declared) < 1e-9


@pytest.mark.parametrize("scale", [1.0, 2.0, 10.0])
def test_a_narrow_bump_is_not_stepped_over(scale):
    kernel = nngp.kernels(nngp.MLP(1, lambda h: (h - 1).abs() < 0.02), [[scale]])[1].item()
    assert kernel == pytest.approx(
        torch.special.ndtr(f64([0.98, 1.02]) / scale).diff().item(), 1e-9
    )


def test_parallel_inputs_stay_parallel_through_homogeneous_layers():
    last = nngp.kernels(nngp.MLP(3, ["relu", "sign", "sign"]), [[1.0], [3.0], [-0.7]])[-1]
    assert last[0, 1] == 1


def test_fast_growth_matches_the_lognormal_moments():
    x = awkward_inputs(16)
    gram = x @ x.T / 2
    expected = torch.exp(gram + (gram.diagonal()[:, None] + gram.diagonal()) / 2)
    assert kernel_error(nngp.kernels(nngp.MLP(1, torch.exp), x)[1], expected) < 1e-9


@pytest.mark.parametrize(
    "fn",
    [
        lambda h: torch.exp(h * h),
        lambda h: 1 / h,
        lambda h: (h - 0.3).abs() ** -0.5,
        torch.tan,
        lambda h: torch.tanh(h.float()),
    ],
)
def test_unreachable_integrals_are_refused(fn):
    with pytest.raises(nngp.AccuracyError, match=r"diverges|does not converge"):
        nngp.kernels(nngp.MLP(1, fn), X2)


def by_mpmath(name, x, depth, weight_var, bias_var):
    with mpmath.workdps(80):
        u, v = (mpmath.matrix(row) for row in x)
        kernel = [(a.T * b)[0] / len(u) for a, b in ((u, u), (u, v), (v, v))]
        values = []
        for _ in range(depth):
            qu, c, qv = (weight_var * each + bias_var for each in kernel)
            knee = {"sign": 0, "erf": 0.5}[name]
            kernel = [
                2 / mpmath.pi * mpmath.asin(min(1, cov / mpmath.sqrt((a + knee) * (b + knee))))
                for cov, a, b in ((qu, qu, qu), (c, qu, qv), (qv, qv, qv))
            ]
            values.append(float(kernel[1]))
        return f64(values)


@pytest.mark.parametrize("distance", [1e-2, 1e-4, 1e-6, 1e-9, 1e-12])
@pytest.mark.parametrize(
    ("name", "depth", "weight_var", "bias_var"),
    [("sign", 6, 1, 0), ("sign", 6, 1, 0.3), ("erf", 60, 25, 0), ("erf", 60, 25, 0.5)],
)
def test_amplified_rounding_is_right_or_refused(name, depth, weight_var, bias_var, distance):
    x = [[0.3, 1.1, -0.7], [0.3 + distance, 1.1 + distance, -0.7]]
    try:
        actual = nngp.kernels(nngp.MLP(depth, name, 1, weight_var, bias_var), x)[1:, 0, 1]
    except nngp.AccuracyError:
        assert distance < 1e-5
        assert (name, bias_var) != ("sign", 0)
    else:
        assert (actual - by_mpmath(name, x, depth, weight_var, bias_var)).abs().max() < 1e-9


@pytest.mark.parametrize("name", ["sign", "erf", "tanh"])
def test_equal_and_opposite_inputs_stay_so_in_chaos(name):
    x = normal_inputs(1, 5) * f64([[1], [1], [-1]])
    last = nngp.kernels(nngp.MLP(40, name, weight_var=25), x)[-1]
    assert (last[0] / last[0, 0]).tolist() == pytest.approx([1, 1, -1], abs=1e-12)


def test_an_unstable_variance_is_refused():
    with pytest.raises(nngp.AccuracyError, match="amplifies rounding"):
        nngp.kernels(nngp.MLP(40, lambda h: h * h / math.sqrt(3)), [[1.0]])


@pytest.mark.parametrize(("weight_var", "word"), [(0.1, "underflows"), (40, "overflows")])
def test_leaving_float64_is_refused(weight_var, word):
    with pytest.raises(nngp.AccuracyError, match=f"{word} float64"):
        nngp.kernels(nngp.MLP(300, weight_var=weight_var), X2)


def test_fixed_widths_have_no_limit_kernel():
    with pytest.raises(ValueError, match="fixed_widths"):
        nngp.kernels(nngp.MLP(3, fixed_widths={2: 4}), X2)


@pytest.mark.parametrize("x", [[1.0, 2.0], [[1.0, math.nan]], [[1.0], [1.0, 2.0]], [["a"]], [[]]])
def test_bad_inputs_are_named(x):
    with pytest.raises(ValueError, match=r"^x "):
        nngp.kernels(nngp.MLP(), x)


@given(
    name=st.sampled_from(list(NAMED)),
    seed=st.integers(0, 1000),
    log_variance=st.floats(-6, 2),
    bias_var=st.sampled_from([0, 0.2]),
)
def test_kernels_are_semidefinite_and_depend_on_pairs_alone(name, seed, log_variance, bias_var):
    net = nngp.MLP(2, name, weight_var=1.5, bias_var=bias_var)
    x = normal_inputs(5, 3, seed) * 10 ** (log_variance / 2)
    kernels = nngp.kernels(net, x)
    assert torch.equal(kernels, kernels.mT)
    assert torch.linalg.eigvalsh(kernels[-1])[0] > -1e-9 * kernels[-1].trace()
    assert kernel_error(nngp.kernels(net, x[[3, 1]]), kernels[:, [3, 1]][:, :, [3, 1]]) < 1e-9
