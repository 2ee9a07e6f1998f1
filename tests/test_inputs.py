"""Arrays, frames and activations as users really pass them."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import f64, normal_inputs
from torch import nn

import nngp_torch as nngp

NET, X = nngp.MLP(2, "erf", bias_var=0.1), normal_inputs(4, 2)
FRAME = pd.DataFrame(X.numpy(), columns=["a", "b"])


def test_columns_are_matched_by_name():
    swapped, y = FRAME[["b", "a"]], FRAME.a
    assert torch.equal(nngp.kernel(NET, FRAME, swapped), nngp.kernel(NET, X, X))
    assert torch.equal(nngp.ntk(NET, FRAME, swapped), nngp.ntk(NET, X, X))
    assert torch.allclose(nngp.posterior(NET, FRAME, y, swapped).mean, X[:, 0])
    assert torch.allclose(nngp.gradient_flow(NET, FRAME, y, swapped), X[:, 0])
    with pytest.raises(ValueError, match=r"^x2 has the columns \['a', 'c'\]"):
        nngp.kernel(NET, FRAME, FRAME.rename(columns={"b": "c"}))
    with pytest.raises(ValueError, match=r"^y_train has the index"):
        nngp.posterior(NET, FRAME, y[::-1], FRAME)


@pytest.mark.parametrize(
    "values",
    [
        pd.get_dummies(pd.DataFrame({"n": [2, 3], "kind": ["u", "v"]})),
        pd.DataFrame([[2, 1, 0], [3, 0, 1]], dtype="Int64"),
        np.array([[2, 1, 0], [3, 0, 1]], dtype=">f4"),
        np.array([[2, 1, 0], [3, 0, 1]], dtype=np.longdouble),
        np.ma.array([[2, 1, 0], [3, 0, 1]], mask=False),
    ],
)
def test_any_real_numbers_are_read(values):
    assert torch.equal(nngp.kernel(NET, values), nngp.kernel(NET, f64([[2, 1, 0], [3, 0, 1]])))


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (np.ma.masked_less(X.numpy(), 0), "masked"),
        (list(np.ma.masked_less(X.numpy(), 0)), "masked"),
        (pd.DataFrame([[1, None], [2, 3]], dtype="Int64"), r"index \[0, 1\]"),
        (pd.DataFrame({"a": [1.0], "b": ["2"]}), r"'2' at index \[0, 1\]"),
    ],
)
def test_missing_values_and_text_are_refused(values, words):
    with pytest.raises(ValueError, match=words):
        nngp.kernel(NET, values)


def test_the_exact_law_at_infinity():
    law, y = nngp.exact_prior(nngp.MLP(2), X[:1], 4), [-math.inf, 0.5, math.inf]
    assert law.cdf(y).tolist() == [0, law.cdf(0.5).item(), 1]
    assert law.pdf(y).tolist() == [0, law.pdf(0.5).item(), 0]
    assert law.sf(-math.inf) == 1
    with pytest.raises(ValueError, match="NaN"):
        law.cdf(math.nan)


def test_a_module_activation_is_used_as_it_is_now():
    prelu = nn.PReLU()
    net = nngp.MLP(2, prelu)
    for slope in (0.25, -0.5):
        nn.init.constant_(prelu.weight, slope)
        same = nngp.MLP(2, nngp.leaky_relu(slope))
        for compute in (
            lambda net: nngp.corrections(net, X[:1]).variance,
            lambda net: nngp.kernel(net, X),
            lambda net: nngp.ntk(net, X),
            lambda net: nngp.sample(net, X, 8, 4, dtype="float64").kernels,
        ):
            assert torch.allclose(compute(net), compute(same))


def test_a_narrow_bump_is_found_again_after_it_moves():
    centre = f64(0.5)
    net = nngp.MLP(1, lambda h: h + 100 * ((h - centre).abs() < 0.002))
    for value in (0.5, 1.3):
        centre.fill_(value)
        extra = (200 * value + 1e4) * 0.004 * math.exp(-(value**2) / 2) / math.sqrt(2 * math.pi)
        assert nngp.kernel(net, [[1.0]]).item() == pytest.approx(1 + extra, rel=1e-5)


def test_what_was_learnt_about_a_closure_is_not_kept():
    gain = f64(1.0)
    net = nngp.MLP(1, lambda h: gain * torch.tanh(h))
    rate, drawn = nngp.rate(net, [[1.0]], 0.6).value, nngp.sample(net, X, 8, 4).kernels[:, 1]
    gain.fill_(2)
    assert nngp.rate(net, [[1.0]], 4 * 0.6).value == pytest.approx(rate)
    gain.fill_(1e-21)  # whose square float32 holds only roughly
    assert torch.allclose(nngp.sample(net, X, 8, 4).kernels[:, 1] * 1e42, drawn, atol=1e-6)


def test_an_activation_that_turns_random_is_refused():
    activation = nn.RReLU().eval()
    net = nngp.MLP(1, activation)
    activation.train()
    with pytest.raises(ValueError, match="not deterministic"):
        nngp.kernel(net, X)
