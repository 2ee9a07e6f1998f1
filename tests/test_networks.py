import math
import subprocess
import sys

import pytest
import torch

import nngp_torch as nngp
from nngp_torch.networks.activations import NAMED
from nngp_torch.options import ACTIVATIONS


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"depth": 0}, "depth"),
        ({"depth": 2.5}, "depth"),
        ({"depth": True}, "depth"),
        ({"weight_var": math.nan}, "weight_var"),
        ({"bias_var": -1}, "bias_var"),
        ({"ratios": [1, 2]}, "ratios"),
        ({"ratios": 0}, "ratios"),
        ({"ratios": "funnel"}, "ratios"),
        ({"activation": "rleu"}, "activation.*did you mean relu"),
        ({"activation": ["relu"]}, "activation"),
        ({"fixed_widths": {5: 2}}, "fixed_widths"),
        ({"weights": "cauchy"}, "weights"),
    ],
)
def test_bad_arguments_are_named(arguments, name):
    with pytest.raises(ValueError, match=f"^{name}"):
        nngp.MLP(**arguments)


@pytest.mark.parametrize(
    ("fn", "cause"),
    [
        (lambda h: torch.softmax(h, -1), "elementwise"),
        (lambda h: torch.softmax(h, 0), "elementwise"),
        (lambda h: torch.nn.functional.layer_norm(h, h.shape[-1:]), "elementwise"),
        (torch.nn.LayerNorm(8), "elementwise"),
        (lambda h: h - h.mean(), "elementwise"),
        (lambda h: h.sum(), "elementwise"),
        (torch.nn.Dropout(1e-9), "deterministic"),
        (torch.nn.RReLU(), "deterministic"),
        (torch.log, "NaN"),
        (torch.nn.Tanh, "class"),
    ],
)
def test_other_callables_are_refused(fn, cause):
    with pytest.raises(ValueError, match=f"^activation.*{cause}"):
        nngp.MLP(activation=fn)


@pytest.mark.parametrize(
    ("fn", "same"),
    [(torch.nn.ReLU(inplace=True), "ReLU"), (torch.nn.PReLU(init=0.25), nngp.leaky_relu(0.25))],
)
def test_modules_work_as_activations(fn, same):
    x = [[1.0, 2.0], [-1.0, 0.5]]
    assert torch.allclose(nngp.kernels(nngp.MLP(2, fn), x), nngp.kernels(nngp.MLP(2, same), x))


def test_every_name_has_its_activation():
    assert tuple(NAMED) == ACTIVATIONS


def test_widths():
    assert nngp.MLP(3, ratios=[1, 0.5, 2], fixed_widths={3: 4}).widths(10) == [10, 5, 4]
    assert nngp.MLP(3, ratios="taper").widths(64) == [64, 32, 16]
    assert nngp.MLP(5, ratios="hourglass").widths(64) == [64, 32, 16, 32, 64]
    with pytest.raises(ValueError, match="layer 2 without neurons"):
        nngp.MLP(2, ratios=[1, 0.01]).widths(8)


def test_the_library_is_light_and_leaves_torch_alone():
    script = """
import sys, torch
state = lambda: (torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled(),
                 torch.get_float32_matmul_precision(), torch.get_rng_state().tolist())
before = state()
import nngp_torch as nngp
net = nngp.MLP(2, torch.tanh)
nngp.kernels(net, [[1.0]]), nngp.estimate(net, [[1.0]], width=4, draws=10)
assert state() == before
assert not {"hydra", "pandas", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
