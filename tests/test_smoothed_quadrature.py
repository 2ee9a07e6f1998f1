"""Nearly parallel pairs at many scales, against laws that need no two-dimensional integral."""

import numpy as np
import pytest
import torch
from scipy import integrate, stats

import nngp_torch as nngp
from nngp_torch.networks.activations import as_activation
from nngp_torch.theory.gaussian import series
from nngp_torch.theory.gaussian.smoothed_quadrature import integrate_smoothed, is_worth_tables

LOW, HIGH = -0.37, 1.913


def clipped(h):
    return h.clamp(LOW, HIGH)


def clipped_product(su, sv, rho):
    """Given u, the mean of the clipped v is a difference of two smoothed ramps."""
    tau = sv * np.sqrt(1 - rho**2)

    def ramp(m):
        return m * stats.norm.cdf(m / tau) + tau * stats.norm.pdf(m / tau)

    def integrand(z):
        inner = LOW + ramp(rho * sv * z - LOW) - ramp(rho * sv * z - HIGH)
        return np.clip(su * z, LOW, HIGH) * inner * stats.norm.pdf(z)

    bends = [(kink + step * tau) / (rho * sv) for kink in (LOW, HIGH) for step in (-8, 0, 8)]
    points = [LOW / su, HIGH / su, *bends]
    return integrate.quad(integrand, -12, 12, points=points, epsabs=1e-13, epsrel=1e-13)[0]


def test_undeclared_kinks_on_a_line_of_inputs_need_few_double_integrals(monkeypatch):
    counts, alone = [], series._integrated_alone
    monkeypatch.setattr(
        series, "_integrated_alone", lambda *given: counts.append(len(given[-1])) or alone(*given)
    )
    x = torch.linspace(-2, 2.3, 60, dtype=torch.float64)[:, None]
    kernel = nngp.kernel(nngp.MLP(1, clipped, weight_var=1, bias_var=0.01), x)
    assert sum(counts) < 20
    first = (x @ x.T + 0.01).numpy()
    for u, v in [(0, 1), (3, 12), (0, 59), (5, 30), (26, 29)]:
        su, sv = np.sqrt([first[u, u], first[v, v]])
        exact = clipped_product(su, sv, first[u, v] / su / sv)
        assert float(kernel[u, v]) == pytest.approx(exact, abs=1e-10)


@pytest.mark.parametrize("side", [1, -1])
def test_a_jump_and_a_growing_factor_follow_their_laws(side):
    angle = torch.tensor([0, 1e-7, 1e-3, 0.05], dtype=torch.float64)
    su, sv = angle.new_tensor([[1, 0.3, 2.5, 1.1], [1, 1.2, 2.4, 0.9]])
    step, exp = as_activation(lambda h: (h > 0).double()), as_activation(torch.exp)
    both_positive = angle.asin() / torch.pi if side < 0 else 0.5 - angle.asin() / torch.pi
    shifted = torch.special.ndtr(side * (1 - 2 * angle**2) * sv) * (sv**2 / 2).exp()
    for g, exact in ((step, both_positive), (exp, shifted)):
        value, error = integrate_smoothed(step, g, side, angle, su, sv)
        torch.testing.assert_close(value, exact, rtol=1e-12, atol=1e-12)
        assert error.max() < 1e-10


def test_an_activation_that_lives_in_the_far_tail_has_no_table():
    far, scale = as_activation(lambda h: (h - 30).relu()), torch.ones(1, dtype=torch.float64)
    assert integrate_smoothed(far, far, 1, scale / 100, scale, scale)[1].isinf().all()


def test_a_staircase_is_left_to_the_long_series():
    scale = torch.ones(1, dtype=torch.float64)
    assert is_worth_tables(as_activation(clipped), scale)
    assert not is_worth_tables(as_activation(torch.floor), scale)
