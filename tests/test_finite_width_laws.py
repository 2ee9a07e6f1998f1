import math

import mpmath
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import f64, findings, normal_inputs, nothing_fails, statuses
from laws import Z_BOUND, features, is_uniform, largest_z, sampled_features, z_of_mean
from scipy import integrate, stats

import nngp_torch as nngp
from nngp_torch.stats.gaussianity import chi_square_test
from nngp_torch.theory import PosteriorMixture


def meijer_density(y, degrees, variance):
    """Of a normal times the roots of χ² variables, with `variance` the product of their scales."""
    scale = 2 ** (len(degrees) + 1) * variance
    g = mpmath.meijerg([[], []], [[0, *((m - 1) / 2 for m in degrees)], []], y * y / scale)
    return float(g / mpmath.sqrt(mpmath.pi * scale) / math.prod(math.gamma(m / 2) for m in degrees))


@pytest.mark.parametrize("y", [1e-4, 0.7, 30])
def test_the_prior_against_meijer_g(y):
    linear = nngp.exact_prior(nngp.MLP(2, "identity", [3, 4]), [[1.0]], 1)
    assert linear.pdf(y).item() == pytest.approx(meijer_density(y, [3, 4], 1 / 12), rel=1e-9)
    relu = nngp.exact_prior(nngp.MLP(2, "relu", [2, 3]), [[1.0]], 1)
    mixture = sum(
        math.comb(2, a) * math.comb(3, b) / 32 * meijer_density(y, [a, b], 1 / 6)
        for a in (1, 2)
        for b in (1, 2, 3)
    )
    assert relu.pdf(-y).item() == pytest.approx(mixture, rel=1e-9)
    assert relu.atom == pytest.approx(1 - 3 / 4 * 7 / 8)
    assert (relu.cdf(0.0) - relu.cdf(-1e-30)).item() == pytest.approx(relu.atom)


def test_the_laplace_law():
    law = nngp.exact_prior(nngp.MLP(1, "identity"), [[1.0]], 2)
    y = np.array([-300, -1, 0, 1e-9, 2, 400])
    laplace = stats.laplace(scale=0.5**0.5)
    for name in ("pdf", "cdf", "sf"):
        assert np.allclose(getattr(law, name)(y), getattr(laplace, name)(y), rtol=1e-9, atol=0)


@pytest.mark.parametrize(("depth", "width"), [(50, 100), (3, 10**6)])
def test_deep_and_wide_priors(depth, width):
    law = nngp.exact_prior(nngp.MLP(depth, weight_var=2), [[0.5**0.5]], width)
    u = np.linspace(-25, 7, 300)
    mass = 2 * law.pdf(np.exp(u)).numpy() * np.exp(u)
    assert law.moment(4) == pytest.approx(3 * (1 + 5 / width) ** depth, rel=1e-9)
    assert integrate.trapezoid(mass, u) == pytest.approx(1, rel=1e-7)
    assert integrate.trapezoid(mass * np.exp(2 * u), u) == pytest.approx(1, rel=1e-6)


def test_the_prior_experiment_and_its_test():
    assert statuses(findings("experiment=prior", "draws=50000")) == {"holds"}
    assert chi_square_test(f64([0.52, 0.48, 0]), f64([0.5, 0.5, 1e-9]), 50_000).p_value < 1e-9


def test_the_depth_experiment():
    result = findings("experiment=depth", "widths=[32,64,128]", "draws=20000")
    assert statuses(result, "log K has") == {"holds"}
    assert statuses(result, "stays random") == {"holds"}
    assert nothing_fails(result, "cumulant")


def test_the_posterior_against_quadrature():
    """One linear layer and one training input: the kernel is a χ² variable."""
    overrides = (
        "network.depth=1",
        "network.activation=identity",
        "network.weight_var=1",
        "data.points=2",
    )
    result = findings(
        "experiment=posterior",
        *overrides,
        "experiment.targets=[3]",
        "widths=[4,400]",
        "draws=40000",
    )

    def exact(n):
        weight = lambda k: stats.chi2.pdf(n * k, n) * stats.norm.pdf(3, scale=(k + 0.1) ** 0.5)  # noqa: E731
        first, total = (
            integrate.quad(lambda k, p=p: k**p * weight(k), 0, 30, points=[1])[0] for p in (1, 0)
        )
        return first / total

    narrow, wide = (
        pd.DataFrame(result.tables["posterior_kernel"]).query("mu == nu == 0").itertuples()
    )
    assert (
        abs(narrow.estimate - exact(4)) < Z_BOUND * narrow.stderr < abs(narrow.estimate - narrow.gp)
    )
    assert wide.first_order - 1 == pytest.approx(exact(400) - 1, rel=0.05)


def test_the_posteriors_first_order_and_its_collapse():
    small = ("experiment=posterior", "widths=[32,64,128]", "data.points=4")
    assert nothing_fails(findings(*small, "draws=40000"))
    far = "experiment.targets=[30,-30,30]", "experiment.sampler=reweighting"
    collapsed = findings(*small, "draws=2000", *far)
    assert all(
        v.verdict == "not resolved" and "move the kernels" in v.reason for v in collapsed.verdicts
    )
    assert not any(row["reliable"] for row in collapsed.tables["predictions"])


def test_the_mixtures_components_are_gp_posteriors():
    net, x, y = nngp.MLP(2, bias_var=0.1), normal_inputs(4, 3), f64([1, -1])
    chain, _ = nngp.dense_chain(net, x, "the posterior")
    component = PosteriorMixture(chain, y, 0.2).given(nngp.kernel(net, x))
    expected = nngp.posterior(net, x[:2], y, x[2:], 0.2)
    assert torch.allclose(component.log_evidence, expected.log_evidence)
    assert torch.allclose(component.variance, expected.variance)


@pytest.mark.parametrize(
    ("name", "law"),
    [
        ("uniform", stats.uniform(-(3**0.5), 12**0.5)),
        ("student_t", stats.t(5, scale=0.6**0.5)),
        ("student_t(1.5)", stats.t(1.5)),
    ],
)
def test_weight_laws(name, law, device):
    h = (
        nngp.sample(nngp.MLP(1, weights=name), [[1.0]], 50, 1000, neurons=50, device=device)
        .neurons[1]
        .flatten()
    )
    assert is_uniform(law.cdf(h))
    assert not is_uniform(stats.norm.cdf(h))


def test_rademacher_weights_at_fixed_input_dimension():
    net = nngp.MLP(1, "tanh", weights="rademacher")
    samples = nngp.sample(net, [[1.0]], 8, 1000)
    assert (samples.neurons[1].abs() == 1).all()
    assert z_of_mean(samples.neurons[1].flatten(), 0) < Z_BOUND
    assert torch.allclose(samples.kernels[:, 1], f64(math.tanh(1) ** 2))
    with pytest.raises(ValueError, match=r"^method conditional"):
        nngp.sample(net, [[1.0]], method="conditional")
    with pytest.raises(ValueError, match=r"^weights"):
        nngp.kernels(net, [[1.0]])


def test_orthogonal_weights_have_the_law_of_torchs(device):
    x, generator, kernels, neurons = normal_inputs(2, 3), torch.Generator().manual_seed(0), [], []
    for _ in range(6000):
        a = x
        for m, n in ((3, 6), (6, 3)):
            weights = torch.nn.init.orthogonal_(
                torch.empty(m, n, dtype=x.dtype), generator=generator
            )
            h = a @ weights * (max(m, n) / m) ** 0.5 + 0.3 * torch.randn(n, generator=generator)
            a = h.relu()
            kernels.append(a @ a.T / n), neurons.append(h.T[:2])
    plain = features(*(torch.stack(each).unflatten(0, (-1, 2)) for each in (kernels, neurons)))

    def ours(weights):
        net = nngp.MLP(2, "relu", [2, 1], bias_var=0.09, weights=weights)
        return sampled_features(nngp.sample(net, x, 3, 20_000, device=device))

    assert largest_z(ours("orthogonal"), plain) < Z_BOUND < largest_z(ours("gaussian"), plain)


def test_universality():
    result = findings(
        "experiment=universality", "draws=1000", "widths=[16,32,64,128]", "network.depth=2"
    )
    missing = {v.claim.partition(": ")[2] for v in result.verdicts if "Misses" in v.claim}
    assert missing == {"student_t(1.5)", "rademacher layer 1, n₀ = 1"}
    assert statuses(result, "Gaussian limit") == {"holds"}
    assert nothing_fails(result)


def test_convergence_fails_for_infinite_variance():
    result = findings(
        "network.weights=[gaussian,student_t1]", "network.depth=2", "widths=[24,48,96]", "draws=500"
    )
    assert statuses(result, layer=2) == {"fails"}


def test_universality_under_sign():
    overrides = ("network.activation=sign", "network.depth=2", "data=pair", "data.correlation=0.8")
    result = findings(
        "experiment=universality",
        *overrides,
        "experiment.laws=[rademacher,student_t1.5]",
    )
    assert statuses(result, "Misses the Gaussian limit: student_t") == {"holds"}
    assert nothing_fails(result, "rademacher")


@pytest.mark.parametrize("terms", [6, 32])
def test_sums_of_signs_that_cancel_are_zero(terms):
    net = nngp.MLP(1, "sign", weights="rademacher")
    nonzero = nngp.sample(net, torch.ones(1, terms), 50, 400).kernels[:, 1, 0, 0]
    assert z_of_mean(nonzero, 1 - stats.binom.pmf(terms // 2, terms, 0.5)) < Z_BOUND
    assert z_of_mean(nonzero, 1) > Z_BOUND
