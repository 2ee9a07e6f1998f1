from dataclasses import asdict

import numpy as np
import pytest
from calibrate import trial
from conftest import f64, findings, nothing_fails, statuses
from hypothesis import given
from hypothesis import strategies as st
from laws import is_uniform
from scipy import special
from setups import KINDS

import nngp_torch as nngp
from nngp_torch import stats
from nngp_torch.lab.report.outcome import condensed

N = 2.0 ** np.arange(5, 12)
WIDTHS = stats.Widths.of(N, 10_000, 10 / N)


def on_a_limit(values, error=1e-4, widths=WIDTHS):
    claim = stats.TendsToZero("it", widths, values, np.full(len(values), error), margin=0.01)
    return stats.judge([claim])[0]


@pytest.mark.parametrize(
    ("values", "status"),
    [
        (2 / N, "holds"),
        (2 / N - 60 / N**2, "holds"),
        (0.004 + 2 / N, "fails"),
        (0.2 + 2 / N - 60 / N**2, "fails"),
        (1 / (1 + N / 1000), "not resolved"),  # a crossover among the widths
        (N**-0.5, "not resolved"),  # slower than the expansion allows
    ],
)
def test_verdicts_on_a_limit(values, status):
    assert on_a_limit(values).verdict == status


def test_a_plateau_refutes_only_where_the_expansion_is_small():
    plateau = np.ones(len(N))
    assert on_a_limit(plateau).verdict == "fails"
    early = on_a_limit(plateau, widths=stats.Widths.of(N, 10_000, 1e4 / N))
    assert (early.verdict, early.width_needed > 1e4) == ("not resolved", True)


@pytest.mark.parametrize(
    ("power", "noise", "status", "advice"),
    [
        (-1, 0.01, "holds", "expected -1"),
        (-0.5, 0.01, "fails", "exponent -0.5"),
        (-1, 0.2, "not resolved", "draws would resolve"),
        (-1, 2, "not resolved", "lost in the noise"),
        (-0.9, 0.01, "not resolved", "larger widths"),
        (-2, 0.01, "not resolved", "larger widths"),
    ],
)
def test_verdicts_on_a_rate(power, noise, status, advice):
    (found,) = stats.judge([stats.FallsAs("it", WIDTHS, N**power, noise * N**power, exponent=-1)])
    assert found.verdict == status
    assert advice in found.reason


def test_a_crossover_does_not_pass_for_a_faster_rate():
    """As after LayerNorm, where an error's 1/√N term is small beside its 1/N term."""
    widths, rng = stats.Widths.of(N[:5], 1500, 5 / N[:5]), np.random.default_rng(0)
    truth = np.sqrt(1 / N[:5] + 130 / N[:5] ** 2) * (1 + 100 / N[:5] ** 1.5)
    for _ in range(30):
        measured = rng.normal(truth, 0.022 * truth), 0.022 * truth
        (found,) = stats.judge([stats.FallsAs("it", widths, *measured, exponent=-0.7)])
        assert found.verdict != "holds"


def test_exponent_errors_are_honest():
    truth, rng = 3 / N * np.exp(6 / N), np.random.default_rng(0)
    errors = 0.004 * truth * np.sqrt(N)
    rows = stats.exponent_rows(
        [
            stats.FallsAs("it", WIDTHS, rng.normal(truth, errors), errors, exponent=-1)
            for _ in range(300)
        ]
    )
    assert is_uniform([special.ndtr((row["exponent"] + 1) / row["stderr"]) for row in rows])
    assert not is_uniform([special.ndtr((row["exponent"] + 0.95) / row["stderr"]) for row in rows])


@given(st.integers(0, 10**6), st.floats(-5, -1.5), st.floats(-3, 3), st.floats(-1, 1))
def test_noise_and_higher_orders_mislead_neither_way(seed, log_error, first, second):
    error = 10**log_error
    values = np.random.default_rng(seed).normal(first / N * (1 + second * 10 / N), error)
    assert on_a_limit(values, error).verdict != "fails"
    assert on_a_limit(values + 0.02, error).verdict != "holds"


def test_the_advised_draws_suffice():
    rng, resolved = np.random.default_rng(0), 0
    for _ in range(40):
        needed = on_a_limit(rng.normal(2 / N, 0.03), 0.03).draws_needed
        error = 0.03 * (10_000 / needed) ** 0.5
        resolved += on_a_limit(rng.normal(2 / N, error), error).verdict == "holds"
    assert resolved >= 32


def test_a_grouped_row_quotes_its_worst_layer():
    claims = [
        stats.TendsToZero("it", WIDTHS, 0 * N, error + 0 * N, margin=0.01, layer=layer)
        for layer, error in enumerate([0.02, 0.2, 0.05], start=2)
    ]
    verdicts = stats.judge(claims)
    (row,) = condensed([asdict(each) for each in verdicts])
    assert row["reason"] == f"layer 3: {verdicts[1].reason}"
    assert verdicts[1].draws_needed > 10 * verdicts[2].draws_needed


def test_the_expansion_parameter_is_the_known_one():
    relu = stats.widths_by_layer(nngp.MLP(3), f64([[1, 0]]), [64, 128], 100)
    assert relu[-1].expansion == pytest.approx([15 / 64, 15 / 128], rel=0.5)
    # Under sign, a share angle / π of the neurons tells two inputs apart.
    sign = stats.widths_by_layer(nngp.MLP(1, "sign"), f64([[1, 0], [1, 0.01]]), [30, 3000], 100)
    assert list(sign[0].usable) == [False, True]
    assert sign[0].expansion[1] == pytest.approx(np.pi / 30, rel=0.5)


@pytest.mark.parametrize("number", range(len(KINDS)), ids=lambda n: KINDS[n].__name__)
def test_a_slice_of_the_calibration(number):
    found = trial(number)
    assert found.verdicts
    assert not found.false_alarms
    assert not found.missed_errors


@pytest.mark.parametrize(
    "overrides",
    [
        "experiment=posterior data.points=12 experiment.train=10 draws=10000 "
        "experiment.targets=[1,-1,1,-1,1,-1,1,-1,1,-1]",
        "experiment=posterior data=circle network.activation=identity network.weight_var=1 "
        "widths=[256,512,1024] draws=10000",
        "experiment=corrections data=pair data.correlation=0.99 network.activation=sign draws=50000",
        "experiment=corrections network.activation=sign widths=[32,64,128,256] draws=2000",
        "experiment=corrections network.activation=sin network.weight_var=100 network.depth=2 "
        "widths=[32,64,128,256] draws=2000",
        "experiment=universality experiment.laws=[student_t2.2] draws=500",
    ],
)
def test_slow_and_singular_limits_do_not_fail(overrides):
    assert nothing_fails(findings(*overrides.split()))


def test_a_falling_error_does_not_prove_the_limit():
    wrong = (
        "data=pair network.depth=2 network.activation=sign network.weights=[gaussian,student_t1.5]"
    )
    result = findings(*wrong.split(), "draws=200", "widths=[32,64,128,256]")
    assert statuses(result, "tends to the recursion", 2) <= {"not resolved", "fails"}
    assert statuses(result, "Z (eq. 7)", 2) == {"fails"}


def test_opposite_inputs_under_an_odd_activation_leave_the_widths_usable():
    layers = stats.widths_by_layer(nngp.MLP(2, "tanh"), f64([[1, 2], [-1, -2]]), [256, 512], 1000)
    assert layers[-1].usable.all()
