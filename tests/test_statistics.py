import numpy as np
import pytest
import torch
from conftest import normal_inputs
from laws import is_uniform
from scipy import stats

from nngp_torch.stats.claims import plain_ladder, rule_on_limit, rule_on_rate
from nngp_torch.stats.dependence import hsic_test, kernel_features, weighted_chi2_tail
from nngp_torch.stats.fits import fit_power
from nngp_torch.stats.gaussianity import mahalanobis_test, marginal_test
from nngp_torch.stats.verdicts import Judge

WIDTHS = 2.0 ** np.arange(5, 12)
JUDGE, LADDER = Judge(claims=30, draws=10_000), plain_ladder(WIDTHS, 10_000)


@pytest.mark.parametrize("count", [50, 4000])
def test_goodness_of_fit_matches_scipy(count):
    h = normal_inputs(count, 3)
    expected = stats.kstest(h.square().sum(1), stats.chi2(3).cdf)
    assert mahalanobis_test(h).statistic == pytest.approx(expected.statistic)
    assert mahalanobis_test(h).p_value == pytest.approx(expected.pvalue, abs=0.005)
    assert marginal_test(h[:, :1] + 1).p_value < 1e-4


@pytest.mark.parametrize("degrees", [1, 4, 50])
@pytest.mark.parametrize("tail", [0.9, 0.5, 0.05, 1e-8])
def test_weighted_chi2_tail(degrees, tail):
    value = 0.3 * stats.chi2(degrees).isf(tail)
    assert weighted_chi2_tail(np.full(degrees, 0.3), value) == pytest.approx(tail, rel=0.12)


def test_hsic_sees_dependence_without_correlation():
    u, v = normal_inputs(2000, 1, seed=1), normal_inputs(2000, 1, seed=2)
    for dependent in (u.abs() * v, v.abs() * (u.abs() - 0.7).sign()):
        assert hsic_test(kernel_features(u), kernel_features(dependent)).p_value < 1e-6
    assert hsic_test(kernel_features(u), kernel_features(v)).p_value > 1e-4
    assert hsic_test(kernel_features(u), kernel_features(torch.zeros_like(v))).p_value == 1


def test_exponent_errors_are_honest():
    truth = 3 / WIDTHS * np.exp(6 / WIDTHS)
    errors, noise = 0.004 * truth * np.sqrt(WIDTHS), np.random.default_rng(0)
    fits = [
        fit_power(WIDTHS, truth + errors * noise.standard_normal(7), errors) for _ in range(300)
    ]
    assert is_uniform([stats.norm.cdf((fit.exponent + 1) / fit.stderr) for fit in fits])
    assert not is_uniform([stats.norm.cdf((fit.exponent + 0.95) / fit.stderr) for fit in fits])


@pytest.mark.parametrize(
    ("power", "noise", "status", "advice"),
    [
        (-1, 0.01, "holds", "expected -1"),
        (-0.5, 0.01, "fails", "exponent -0.5"),
        (-1, 0.2, "not resolved", "draws would resolve"),
        (-1, 2, "not resolved", "lost in the noise"),
        (-0.9, 0.01, "not resolved", "larger widths"),
    ],
)
def test_rulings_on_a_rate(power, noise, status, advice):
    (verdict, reason), _ = rule_on_rate(JUDGE, LADDER, WIDTHS**power, noise * WIDTHS**power, -1)
    assert verdict == status
    assert advice in reason


@pytest.mark.parametrize(("offset", "status"), [(0, "holds"), (0.004, "fails")])
def test_a_limit_allows_a_term_in_one_over_n(offset, status):
    values, errors = (offset + 2 / WIDTHS)[:, None], np.full((7, 1), 1e-4)
    assert rule_on_limit(JUDGE, LADDER, values, errors, 0.01, "it")[0] == status
