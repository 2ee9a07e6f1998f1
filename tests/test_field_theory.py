import math

import numpy as np
import pytest
import torch
from conftest import f64, findings, normal_inputs, nothing_fails, statuses
from laws import Z_BOUND, is_uniform
from scipy import integrate, optimize, special, stats

import nngp_torch as nngp
from nngp_torch.sampling.accumulators import Moments
from nngp_torch.sampling.importance.alias import DiscreteLaws
from nngp_torch.sampling.importance.rare import log_mean, tail_proposal
from nngp_torch.sampling.importance.tilted import TiltedEnsemble

ONE = [[1.0]]
LINEAR = {"closed": "identity", "numerical": lambda h: h}


@pytest.mark.parametrize("points", [1, 2, 3])
def test_the_single_site_function_of_a_linear_layer(points):
    x, source = normal_inputs(points, 6), f64([0.5, -0.3, 0.2])[:points]
    sigma, tilt = x @ x.T / 6, 0.2 * torch.eye(points, dtype=x.dtype) - 0.1
    tilted = torch.linalg.inv(torch.linalg.inv(sigma) - tilt)
    expected = (tilted.logdet() - sigma.logdet() - source @ tilted @ source) / 2
    assert abs(nngp.log_single_site(lambda h: h, sigma, tilt, source) - expected) < 1e-8


def test_the_single_site_function_of_relu_and_tanh():
    for tilt in (-1e6, -2, 0.49):
        expected = math.log(0.5 + 0.5 * (1 - 2 * tilt) ** -0.5)
        for relu in ("relu", torch.relu):
            assert nngp.log_single_site(relu, 2.0, tilt).item() == pytest.approx(expected, abs=1e-9)
    expected = integrate.quad(
        lambda h: stats.norm.pdf(h) * math.exp(20 * math.tanh(h) ** 2), -12, 12
    )[0]
    assert nngp.log_single_site("tanh", 1.0, 40.0).item() == pytest.approx(
        math.log(expected), abs=1e-8
    )


def test_the_action_is_differentiable():
    net, x = nngp.MLP(2, ["relu", "tanh"], [1, 2], 1.5, 0.1), normal_inputs(2, 4)
    leaves = (
        nngp.kernels(net, x)[1:].mul(1.1).requires_grad_(),
        torch.full((2, 2, 2), 0.1, dtype=x.dtype, requires_grad=True),
    )
    for source in (None, [0.5, 0.2]):
        assert torch.autograd.gradcheck(
            lambda k, t, b=source: nngp.action(net, x, k, t, b), leaves, eps=1e-4, fast_mode=True
        )


@pytest.mark.parametrize(
    ("x", "activation", "tilt", "words"),
    [
        (torch.eye(4), "relu", 0, "at most 3"),
        ([[1.0], [2.0]], "relu", 0, "singular Gram"),
        (ONE, "relu", 1.5, "outside the domain"),
        (ONE, torch.square, 1e-6, "outside the domain"),
    ],
)
def test_clear_errors(x, activation, tilt, words):
    identity = torch.eye(len(x))[None]
    with pytest.raises(ValueError, match=words):
        nngp.action(nngp.MLP(1, activation), x, identity, tilt * identity)


@pytest.mark.parametrize(("name", "points"), [("relu", 2), ("tanh", 2), ("sign", 2), ("gelu", 1)])
def test_the_solver_finds_the_recursion_and_its_fluctuations(name, points):
    net, x = nngp.MLP(2, name, [1, 0.5], 1.5, 0.1), normal_inputs(points, 5)
    limit = nngp.kernels(net, x)
    found = nngp.saddle(net, x, start=0.5 * limit[1:] + 0.1 * torch.eye(points))
    assert found.residual < 1e-6
    assert torch.allclose(found.kernels, limit, atol=1e-6)
    assert found.tilts.abs().max() < 1e-5
    assert torch.allclose(
        nngp.fluctuations(net, x), nngp.corrections(net, x, True).covariance, atol=1e-6
    )


def test_fluctuations_of_three_inputs():
    net, x = nngp.MLP(2, "erf"), normal_inputs(3, 8)
    terms = nngp.corrections(net, x, True)
    assert (
        (nngp.fluctuations(net, x) - terms.covariance).abs() < 7 * terms.covariance_error + 1e-6
    ).all()


@pytest.mark.parametrize("kind", LINEAR)
def test_a_source_on_every_neuron(kind):
    net = nngp.MLP(2, LINEAR[kind], [0.5, 2])
    found = nngp.saddle(net, [[1.5]], source=0.8)
    assert found.value == pytest.approx(-0.25 * math.log(1 + 4 * 0.64 * 2.25), abs=1e-8)
    kernels = torch.cat([found.kernels[1:], f64([[[1]]])])
    tilts = torch.cat([found.tilts[1:], f64([[[0]]])])
    assert abs(nngp.action(net, [[1.5]], kernels, tilts, 0.8) - found.value) < 1e-8


@pytest.mark.parametrize("kind", LINEAR)
def test_linear_rates(kind):
    for multiple in (1e-3, 0.5, 30):
        r, found = multiple ** (1 / 3), nngp.rate(nngp.MLP(3, LINEAR[kind], 0.5), ONE, multiple)
        assert found.value == pytest.approx(0.75 * (r - 1 - math.log(r)), abs=1e-7)
        assert found.path.flatten().tolist() == pytest.approx([1, r, r * r, multiple], rel=1e-4)
    x, other = normal_inputs(3, 9), normal_inputs(3, 9, seed=1)
    ratio = torch.linalg.solve(x @ x.T, other @ other.T)
    expected = (ratio.trace() - ratio.logdet() - 3).item()
    assert nngp.rate(nngp.MLP(1, LINEAR[kind], 2), x, other @ other.T / 9).value == pytest.approx(
        expected, abs=1e-6
    )


def test_relus_lower_tail_collapses_one_layer():
    net = nngp.MLP(2, weight_var=2)
    assert nngp.rate(net, ONE, 1e-3).value == pytest.approx(0.573305, abs=1e-6)
    assert nngp.rate(nngp.MLP(2, ratios=[0.5, 1]), ONE, 0.0).value == pytest.approx(
        math.log(2) / 2, abs=1e-6
    )


@pytest.mark.parametrize("kernel", [0.01, 0.9])
def test_the_rate_is_the_least_over_a_scan_of_paths(kernel):
    z = np.linspace(-25, 25, 4001)

    def one_layer(variance, k):
        squares, log_weights = np.tanh(variance**0.5 * z) ** 2, special.log_softmax(-z * z / 2)
        return -optimize.minimize_scalar(
            lambda t: special.logsumexp(log_weights + t * squares) - t * k
        ).fun

    scan = min(
        one_layer(2.0, k) + one_layer(2 * k, kernel) for k in special.expit(np.linspace(-4, 3, 50))
    )
    assert (
        scan - 0.01 < nngp.rate(nngp.MLP(2, "tanh", weight_var=2), ONE, kernel).value <= scan + 1e-6
    )


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("tanh", [[1.0]]),
        ("relu", [[-1.0]]),
        ("identity", [[0.0]]),
        ("sign", [[0.5]]),
        ("relu", [[1, -0.1], [-0.1, 1]]),
        ("identity", [[1, 2], [2, 1]]),
        ("sigmoid", [[0.9, 0.1], [0.1, 0.9]]),
    ],
)
def test_impossible_kernels(name, kernel):
    assert nngp.rate(nngp.MLP(2, name), torch.eye(len(kernel)), kernel).value == math.inf


def exact_log_tail(name, depth, n, threshold):
    """Of a product of factors χ²_n / n, or 2 χ²_m / n with binomial m, by convolving their logs."""
    step, m = 0.004, np.arange(1, n + 1)[:, None]
    logs = np.arange(-45, 5, step)
    squares = np.exp(logs) * (n / 2 if name == "relu" else n)
    weights = stats.binom.pmf(m, n, 0.5) if name == "relu" else m == n
    one = total = (weights * stats.chi2.pdf(squares, m)).sum(0) * squares * step
    for _ in range(depth - 1):
        total = np.convolve(total, one)
    above = np.clip(
        (depth * logs[0] + step * np.arange(len(total)) - math.log(threshold)) / step + 0.5, 0, 1
    )
    return math.log(
        total @ above if threshold > 1 else total @ (1 - above) + (name == "relu") * depth * 0.5**n
    )


def test_tails_of_one_layer_against_chi_square_and_binomial_laws(device):
    linear = nngp.tail(nngp.MLP(1, "identity"), ONE, 256, 2.4, target_error=0.05, device=device)
    assert linear.log_probability < math.log(1e-30)
    assert (
        abs(linear.log_probability - stats.chi2.logsf(256 * 2.4, 256))
        < Z_BOUND * linear.stderr
        < 0.05 * Z_BOUND
    )
    m, relu = np.arange(1, 101), nngp.tail(nngp.MLP(1), ONE, 100, 0.01, "lower", device=device)
    expected = stats.binom.pmf(m, 100, 0.5) @ stats.chi2.cdf(1, m) + 0.5**100
    assert abs(relu.log_probability - math.log(expected)) < Z_BOUND * relu.stderr
    dead = nngp.tail(nngp.MLP(2), ONE, 50, 0.0, "lower", device=device)
    assert abs(dead.log_probability + 49 * math.log(2)) < Z_BOUND * dead.stderr + 1e-4


@pytest.mark.parametrize(
    ("name", "threshold"), [("relu", 12), ("relu", 1e-2), ("relu", 1e-4), ("identity", 0.05)]
)
def test_tail_errors_are_honest_at_depth_three(name, threshold):
    net = nngp.MLP(3, name, weight_var=2 if name == "relu" else 1)
    ensemble = TiltedEnsemble(tail_proposal(net, ONE, threshold, threshold > 1), 64, 0, "cpu")
    parts = []
    ensemble.run(
        lambda chunk: Moments.of(chunk.shares), parts.append, range(30 * ensemble.block_size)
    )
    found = [log_mean(part, ensemble.log_unit) for part in parts]
    exact = exact_log_tail(name, 3, 64, threshold)
    assert is_uniform(
        [special.ndtr((each.log_probability - exact) / each.stderr) for each in found]
    )
    assert not is_uniform(
        [special.ndtr((each.log_probability - exact - 0.4) / each.stderr) for each in found]
    )


@pytest.mark.parametrize(
    ("name", "side", "level"), [("tanh", "upper", 0.999), ("erf", "lower", 0.001)]
)
def test_tails_against_plain_sampling(name, side, level):
    net = nngp.MLP(3, name, weight_var=2, bias_var=0.05)
    kernels = nngp.sample(net, ONE, 24, 300_000, neurons=0).kernels[:, -1].flatten()
    found = nngp.tail(net, ONE, 24, kernels.quantile(level).item(), side)
    assert abs(found.log_probability - math.log(1e-3)) < Z_BOUND * math.hypot(
        found.stderr, 300**-0.5
    )
    assert nngp.tail(net, ONE, 24, 1.5).log_probability == -math.inf


def test_the_experiment():
    result = findings(
        "experiment=saddle", "draws=3000", "widths=[64,128,256]", "experiment.multiples=[0.2]"
    )
    assert statuses(result, "extr S") == {"holds"}
    assert statuses(result, "misses the plain GP") == {"holds"}
    assert nothing_fails(result)


def test_ratios_that_rounding_changes():
    overrides = ("network.ratios=[1,0.3]", "widths=[64,128,256]", "experiment.multiples=[0.5]")
    assert statuses(findings("experiment=saddle", "draws=2000", *overrides), "extr S") == {"holds"}


@pytest.mark.parametrize("bins", [1, 2, 7, 50])
def test_alias_tables_give_their_laws(bins):
    generator = torch.Generator().manual_seed(bins)
    logs = torch.randn(4, bins, generator=generator).double() * f64([[0], [0.1], [1], [20]])
    masses, points = logs.softmax(1), 10**5
    evenly = (torch.arange(points, dtype=torch.float64).expand(4, -1) + 0.5) / points
    drawn = DiscreteLaws(masses, torch.device("cpu")).draw(torch.arange(4), evenly)
    shares = torch.stack([row.bincount(minlength=bins) for row in drawn]) / points
    assert (shares - masses).abs().max() <= bins / points
