import numpy as np
import pytest
import torch
from conftest import normal_inputs
from scipy import stats

from nngp_torch.stats.dependence import hsic_test, kernel_features, weighted_chi2_tail
from nngp_torch.stats.gaussianity import mahalanobis_test, marginal_test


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
