"""The compiled sums and polynomials of the limit, against their plain torch forms."""

import copy
import math

import numpy as np
import pytest
import torch
from pretend_gpu import pretend_gpu

import nngp_torch as nngp
from nngp_torch import layers
from nngp_torch.inputs import distinct_rows
from nngp_torch.networks.activations import NAMED, leaky_relu
from nngp_torch.networks.program.window import Window
from nngp_torch.primitives import arrays
from nngp_torch.primitives.pair_factors import Factors, lines_of
from nngp_torch.primitives.power_series import PowerSeries
from nngp_torch.theory.gaussian import hermite_coefficients, series
from nngp_torch.theory.gaussian.expectations import expectations
from nngp_torch.theory.gaussian.series import Expansion

PLACES = torch.arange(90)
SHUFFLED = PLACES * 37 % 90
LAYOUTS = {
    "rows and columns": (PLACES[:7, None], PLACES[None, 11:82]),
    "scattered columns": (SHUFFLED[:7, None], SHUFFLED[None, :33]),
    "one column": (SHUFFLED[:45, None], PLACES[None, :1]),
    "lists": (SHUFFLED[:67], PLACES[23:]),
    "aligned": (PLACES.view(6, 1, 3, 5), PLACES.view(1, 6, 3, 5)[:, 2:]),
    "crossed": (PLACES.view(6, 1, 3, 5, 1, 1)[:2], PLACES.view(1, 6, 1, 1, 3, 5)),
}


def uniform(*shape, low=-1.0, high=1.0):
    generator = torch.Generator().manual_seed(math.prod(shape))
    return torch.empty(shape, dtype=torch.float64).uniform_(low, high, generator=generator)


@pytest.fixture
def both_forms(monkeypatch):
    """The result of a call by compiled code, and by torch."""

    def results(call):
        for least in (0, math.inf):
            monkeypatch.setattr(arrays, "_LEAST_COMPILED", least)
            yield call()

    return results


@pytest.mark.parametrize("crossed", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "circular"])
@pytest.mark.parametrize(
    ("sites", "size", "dilation"),
    [
        ((37,), (3,), (1,)),
        ((9,), (21,), (1,)),
        ((5, 7), (3, 5), (1, 1)),
        ((8, 8), (1, 3), (1, 3)),
        ((3, 2, 4), (3, 3, 3), (1, 1, 1)),
    ],
)
def test_window_sums_agree_to_the_bit(both_forms, sites, size, dilation, padding, crossed):
    window, count = Window.sliding(sites, size, (1,) * len(sites), dilation, padding), len(sites)
    array = uniform(3, *sites * (1 + crossed))
    axes = [(axis - count, axis) if crossed else (axis,) for axis in range(-count, 0)]
    assert torch.equal(*both_forms(lambda: window.total(array, axes, 0.3, 0.1)))
    assert window._sums._tables


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["relu", "abs", "leaky", "sign", "erf", "gelu"])
def test_fitted_polynomials_agree_with_closed_forms(both_forms, name, layout):
    scale = uniform(90, low=-20, high=1).exp()
    scale[::2], scale[24] = uniform(45, low=0.5, high=2), 0
    activation = NAMED.get(name) or leaky_relu(3.0)
    if activation.degree is not None:  # so that ρ = ±1 isn't rounded, where slopes are steep
        scale = scale.log2().round().exp2()
    moments = expectations(activation, scale)
    rows, columns = LAYOUTS[layout]
    rho = (2 * uniform(*(rows + columns).shape)).clamp(-math.pi / 2, math.pi / 2).sin()
    arguments = rho * scale[rows] * scale[columns], rows, columns, 0.0
    assert lines_of(rho, *[Factors(scale[None])] * 2, rows, columns)

    compiled, plain = both_forms(lambda: moments.product(*arguments))
    norm = moments.square.sqrt()
    assert not torch.equal(compiled, plain)
    assert ((compiled - plain).abs() <= 2e-15 * norm[rows] * norm[columns]).all()
    if name != "sign":
        compiled, plain = both_forms(lambda: moments.slope_product(*arguments))
        torch.testing.assert_close(compiled, plain, rtol=5e-14, atol=5e-14)


@pytest.mark.parametrize("name", ["relu", "gelu", 1 + 1e-9, -1 + 1e-12, 1e-300, -7.5, 1e8])
def test_fits_hold_for_parallel_pairs_at_any_scale_and_slope(both_forms, name):
    scale = uniform(90, low=-300, high=300).exp()
    moments, (rows, columns) = (
        expectations(NAMED.get(name) or leaky_relu(name), scale),
        LAYOUTS["aligned"],
    )
    covariance, norm = scale[rows] * scale[columns] * uniform(3, 5).sign(), moments.square.sqrt()
    compiled, plain = both_forms(lambda: moments.product(covariance, rows, columns, 0.0))
    assert ((compiled - plain).abs() <= 2e-15 * norm[rows] * norm[columns]).all()
    assert (
        next(both_forms(lambda: moments.slope_product(covariance, rows, columns, 0.0)))
        .isfinite()
        .all()
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("powers", [[], [0], [1, 3, 5, 39], [0, 1, 2, 8, 9], list(range(40))])
def test_power_series_are_their_sums(both_forms, powers, layout):
    rows, columns = LAYOUTS[layout]
    left, right = torch.zeros(2, 40, 90, dtype=torch.float64)
    left[powers], right[powers] = uniform(2, 40, 90)[:, powers]
    rho = uniform(*(rows + columns).shape) * uniform(90)[rows] / 2
    expected = sum((left[k, rows] * right[k, columns] * rho**k for k in powers), 0 * rho)
    power_series = PowerSeries(powers, reach=1e-14 ** (1 / np.arange(1, 41)))
    factors = [Factors(each[list(power_series.powers)]) for each in (left, right)]
    count = power_series.count(0.5)
    for result in both_forms(lambda: power_series.total(rho, *factors, rows, columns, count)):
        torch.testing.assert_close(result, expected, rtol=0, atol=3e-14)


@pytest.mark.parametrize("activation", ["relu", "gelu", "tanh", lambda h: (h + 0.3).atan()])
@pytest.mark.parametrize("function", [nngp.kernel, nngp.ntk])
def test_whole_networks_agree(both_forms, function, activation):
    conv = layers.Conv(weight_var=1.5, bias_var=0.1)
    net = nngp.Sequential(
        conv, activation, layers.AvgPool(2), conv, activation, layers.GlobalAvgPool()
    )
    x = uniform(3, 2, 6, 7)[[0, 1, 2, 1]]
    compiled, plain = both_forms(lambda: function(net, x, x[1:]))
    torch.testing.assert_close(compiled, plain, rtol=1e-9, atol=0)


@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 2), ((1, 3), (2, 1)), (2, 3)])
def test_pooling_by_slices_is_pooling_by_a_matrix(size, stride):
    x = uniform(3, 2, 7, 6)
    basis = torch.eye(42, dtype=torch.float64).view(42, 1, 7, 6)
    matrix = torch.nn.functional.avg_pool2d(basis, size, stride).flatten(1).T
    by_slices, by_matrix = (
        nngp.kernel(nngp.Sequential(layers.Conv(), "relu", pool, layers.Flatten()), x)
        for pool in (layers.AvgPool(size, stride), layers.Aggregate(matrix))
    )
    torch.testing.assert_close(by_slices, by_matrix, rtol=1e-13, atol=0)


@pytest.mark.parametrize("activation", ["tanh", "elu"])
def test_coefficients_made_for_each_tile_are_those_of_a_table(monkeypatch, activation):
    net, x = nngp.ConvNet(1, activation=activation, weight_var=3), uniform(9, 1, 40)
    x[0, 0, :9] = 0
    with_table = nngp.kernel(net, x)
    monkeypatch.setattr(hermite_coefficients, "_SMALL_TABLE", 0)
    monkeypatch.setattr(hermite_coefficients, "_LARGEST_TABLE", {})
    monkeypatch.setattr(series, "_MOST_COEFFICIENTS", 2**12)
    torch.testing.assert_close(nngp.kernel(net, x), with_table, rtol=0, atol=1e-10)


def test_a_shared_box_gives_the_integrals():
    elu, count = NAMED["elu"], 4096
    expansion = Expansion(elu, uniform(90, low=0.6, high=0.605))
    rows, columns = SHUFFLED.repeat(50)[:count], PLACES.repeat(50)[:count]
    rho = 1 - uniform(count, low=-30, high=-2).exp()
    shared = series._by_shared_box(expansion, rho, rows, columns, 5e-11)
    integrated = series._by_quadrature(
        expansion, expansion, rho[:24], rows[:24], columns[:24], 1e-13
    )
    torch.testing.assert_close(shared[:24], integrated, rtol=2e-11, atol=0)
    assert series._by_shared_box(expansion, rho, rows, columns, 1e-17) is None
    assert copy.deepcopy(elu).name == "elu"


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_fast_waves_keep_the_gap_of_close_inputs(name):
    # E[φ φ] is exp(−|x − x′|² σ_w² / 2n₀) / 2, and a float64 ρ would miss it by 1e-8.
    x = torch.tensor([[2.0**13, 0], [2.0**13, 0.5], [2.0**13, 2**-6], [0, 0.01]]).double()
    kernel = nngp.kernel(nngp.MLP(1, name, weight_var=2), x)
    expected = (-(x[:3, None] - x).square().sum(-1) / 2).exp() / 2
    torch.testing.assert_close(kernel[:3], expected, rtol=0, atol=1e-10)


def test_equal_rows_are_found_whatever_the_order_of_sums(monkeypatch):

    def by_alignment(array, axis):
        rolled = [row.roll(number).cumsum(0)[-1] for number, row in enumerate(array)]
        return torch.stack(rolled)

    x = uniform(4, 101) * torch.logspace(-5, 5, 101)
    x[3], x[3, 7], x[0, 7] = x[0], -0.0, 0.0
    monkeypatch.setattr(torch.Tensor, "sum", by_alignment)
    with pretend_gpu(monkeypatch):
        rows, index = distinct_rows(x.to("cuda"))
        assert (rows.device.type, len(rows)) == ("cuda", 3)
        assert torch.equal(rows[index].cpu(), x)
        assert distinct_rows(x[:3].to("cuda"))[1] is None
