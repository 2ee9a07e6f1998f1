import pandas as pd
import pytest
from conftest import analyse, findings, job_config, nothing_fails, statuses
from laws import Z_BOUND, is_uniform
from scipy import special

SEEDS = 100


@pytest.fixture(scope="module")
def many_seeds():
    config = job_config("data=sphere", "data.points=3", "network.depth=2", "widths=[32,64,128]")
    return [analyse(config, seed=seed, draws=600) for seed in range(SEEDS)]


def test_calibration_over_seeds(many_seeds):
    rows = [
        row
        for r in many_seeds
        for name in ("gaussianity", "independence")
        for row in r.tables[name]
    ]
    table = pd.DataFrame(rows)
    first = table[table.layer == 1].groupby("test").p_value
    assert len(first) == 7
    assert all(is_uniform(p_values) for _, p_values in first)
    assert not is_uniform(table.query("layer == 2 and test == 'neuron_dependence'").p_value)
    assert sum("fails" in statuses(result) for result in many_seeds) <= 0.01 * SEEDS
    estimates = pd.concat(result.tables["convergence"] for result in many_seeds)
    kurtosis = estimates.query("layer == 2 and quantity == 'excess_kurtosis' and width == 128")
    assert is_uniform(special.ndtr((kurtosis.estimate - 15 / 128) / kurtosis.stderr))


def test_the_default_resolves_everything():
    result = findings()
    assert statuses(result) == {"holds"}
    fitted = result.tables["scaling"].groupby("quantity").layer.apply(list)
    assert fitted["kernel_rms_error"] == [1, 2, 3, 4]
    assert fitted["excess_kurtosis"] == fitted["neuron_dependence"] == [2, 3, 4]
    table = result.tables["convergence"].query("layer == 2 and width == 256").set_index("quantity")
    exact = {"excess_kurtosis": 15, "neuron_dependence": 5, "layer_dependence": 2}
    for quantity, coefficient in exact.items():
        assert abs(table.estimate[quantity] - coefficient / 256) < Z_BOUND * table.stderr[quantity]


SMALL = ("widths=[32,64,128,256,512]", "draws=3000", "data.points=4", "network.depth=3")


def test_a_bottleneck_fails():
    result = findings(*SMALL, "network.fixed_widths={2:4}")
    assert statuses(result, "Kernel error", 1) == {"holds"}
    assert statuses(result, "Kernel error", 2) == statuses(result, "kurtosis", 3) == {"fails"}
    assert "fixed width" in result.notes[0]


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_wrong_theory_fails(activation):
    wrong = findings(
        *SMALL, f"network.activation={activation}", "experiment.theory_weight_var=1.02"
    )
    assert statuses(wrong, "Mean kernel tends") == {"fails"}


@pytest.mark.parametrize(
    "overrides",
    [
        ("network.activation=sign",),
        ("network.activation=identity", "network.ratios=hourglass"),
        ("network.activation=[tanh,gelu,cos]", "network.bias_var=0.3"),
        ("data=circle",),
        ("data=circle", "network.activation=sign"),
        ("data.dimension_ratio=0.5",),
    ],
)
def test_correct_setups_do_not_fail(overrides):
    result = findings(*SMALL, *overrides)
    assert nothing_fails(result)
    assert result.tables["convergence"][["estimate", "stderr"]].notna().all().all()


@pytest.mark.parametrize("overrides", [("widths=[1,2,3,4]",), ("widths=64", "draws=2")])
def test_tiny_setups_decide_nothing_about_the_limit(overrides):
    result = findings(*SMALL, *overrides)
    assert statuses(result, "tends") == statuses(result, "falls") == {"not resolved"}
    assert result.tables["convergence"][["estimate", "stderr"]].notna().all().all()


@pytest.mark.parametrize("correlation", [0.99, 0.9999])
def test_close_inputs_above_a_jump_do_not_fail(correlation):
    overrides = ("data=pair", f"data.correlation={correlation}", "network.activation=sign")
    assert nothing_fails(findings(*overrides, "network.depth=3", "draws=6000"))


def test_exact_zeros_have_no_exponent():
    result = findings(*SMALL, "network.activation=sign")
    assert statuses(result, "Excess kurtosis is zero", 3) == {"holds"}
    assert set(result.tables["scaling"].quantity) == {"kernel_rms_error"}


def test_heavy_tails_are_not_resolved():
    result = findings("data=pair", "network.depth=60", "widths=[16,24,32]", "draws=500")
    last = [verdict for verdict in result.verdicts if verdict.layer == 60]
    assert {(v.verdict, "heavy-tailed" in v.reason) for v in last} == {("not resolved", True)}
    assert "fails" not in statuses(result)
