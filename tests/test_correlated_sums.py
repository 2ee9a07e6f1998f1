"""Sums whose branches are linear in the same values have the limit of the sum written out."""

import pytest
import torch
from conftest import normal_inputs

import nngp_torch as nngp
from nngp_torch import layers as nl

IMAGES, GRAPH, SELF = normal_inputs(3, 12).view(3, 2, 3, 2), normal_inputs(6, 6), torch.eye(6)
BRANCH = ["relu", nl.Conv(bias_var=0.2)]
EQUAL = {
    "a residual block in another": (
        nl.Residual(nl.Residual(BRANCH), scale=0.5),
        nl.Residual(BRANCH, scale=0.5, skip=nl.Aggregate(1.5 * SELF)),
    ),
    "a node and its neighbours": (
        nl.Residual(nl.Aggregate(GRAPH), nl.Aggregate(GRAPH.T), scale=-0.5),
        nl.Aggregate(SELF - 0.5 * GRAPH.T @ GRAPH),
    ),
    "two poolings": (
        nl.Residual(nl.AvgPool((2, 1), 1), nl.GlobalAvgPool(), skip=nl.GlobalAvgPool()),
        nl.Aggregate(torch.tensor([[1, 1, 2, 2, 1, 1]]).double() / 8 + 1 / 6),
    ),
    "after an activation": (
        ["cos", nl.Residual(nl.Aggregate(GRAPH)), nl.LayerNorm(), nl.Dense()],
        ["cos", nl.Aggregate(SELF + GRAPH), nl.LayerNorm(), nl.Dense()],
    ),
}


@pytest.mark.parametrize("name", EQUAL)
def test_a_sum_equals_its_written_out_form(name, device):
    summed, written_out = (nngp.Sequential(nl.Dense(), each, "erf") for each in EQUAL[name])
    for function in (nngp.kernels, nngp.ntk):
        actual, expected = (function(net, IMAGES.to(device)) for net in (summed, written_out))
        assert torch.allclose(actual, expected, rtol=1e-10)


@pytest.mark.parametrize("inner", ["relu", nl.Dropout(0.1), nl.LayerNorm()], ids=str)
def test_what_stays_correlated_is_refused(inner):
    net = nngp.Sequential(nl.Dense(), nl.Residual(nl.Residual(BRANCH), inner, nl.Aggregate(GRAPH)))
    with pytest.raises(ValueError, match=r"^Residual 1: it adds"):
        nngp.kernel(net, IMAGES)
