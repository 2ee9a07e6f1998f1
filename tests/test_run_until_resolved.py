import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from calibrate import trial
from conftest import findings, snapshot

import nngp_torch as nngp
from nngp_torch import lab, stats
from nngp_torch.lab.cli import report_main
from nngp_torch.lab.running import resolving, sampling
from nngp_torch.lab.running.allotting import Allotter
from nngp_torch.stats.looks import allowance
from nngp_torch.stats.verdicts import Shortfall

SMALL = "network.depth=2 data.points=2"
DEPTH = "experiment=depth network.activation=identity draws=auto widths=[8,16,32]"


def assert_same_tables(first, second):
    first, second = lab.load(first).tables, lab.load(second).tables
    assert first.keys() == second.keys()
    for name in first:
        pd.testing.assert_frame_equal(first[name], second[name], rtol=1e-6)


def test_the_looks_share_one_allowance():
    shares = []
    for look in range(1, 2000):
        with stats.looking(look):
            shares.append(allowance())
    assert 0.99 < sum(shares) < 1 == allowance()


def test_looking_repeatedly_makes_no_more_false_verdicts():
    """An offset just beyond the margin, and too close to it to refute: "holds" is false."""
    rng, counts = np.random.default_rng(0), 100 * 2 ** np.arange(12)
    widths, trials = stats.Widths.of([64], 10_000, np.array([0.01])), 250

    def ever_holds(with_allowance):
        sums = rng.normal(0, np.diff(counts, prepend=0) ** 0.5).cumsum()
        for look, (count, total) in enumerate(zip(counts, sums), start=1):
            value, error = 1.0 + 1e-9 + total / count, count**-0.5
            claim = stats.IsZero("it", widths, [value], [error], margin=1.0, theory_error=0.0)
            with stats.looking(look if with_allowance else None):
                if stats.judge([claim])[0].bound < 1:
                    return True
        return False

    most = trials * 0.025 + 3 * (trials * 0.025) ** 0.5
    assert sum(ever_holds(True) for _ in range(trials)) < most
    assert sum(ever_holds(False) for _ in range(trials)) > most


@pytest.mark.parametrize("number", [4, 6, 16])
def test_a_slice_of_the_calibration(number):
    found = trial(number, auto=True)
    assert found.verdicts
    assert not found.false_alarms
    assert not found.missed_errors


def test_draws_go_where_the_noise_is_and_within_the_means():
    allotter = Allotter({16: 400, 64: 400, 256: 400}, float, 400)
    noisy = stats.Verdict(
        "it", "not resolved", "", draws_needed=1600, shortfall=Shortfall(4, {64: 0.2, 256: 0.8})
    )
    granted = allotter.granted(allotter.wishes([noisy]), np.inf)
    assert granted[16] == 400
    assert 0.2 * 400 / granted[64] + 0.8 * 400 / granted[256] < 1 / 4
    narrow = stats.Verdict("it", "not resolved", "", width_needed=5000)
    wishes = allotter.wishes([noisy, narrow])
    assert list(allotter.granted(wishes, np.inf)) == [16, 64, 256, 512, 1024]
    assert sum(n * (d - 400) for n, d in allotter.granted(wishes, 1e5).items()) <= 1e5


def test_it_adds_widths_resolves_and_resumes(cli, monkeypatch):
    whole = cli(f"{DEPTH} out=whole")
    run = lab.load("whole")
    assert "every claim is resolved" in whole.out
    assert set(run.verdicts["verdict"]) == {"holds"}
    assert max(run.summary["widths"]) > 32
    assert len(set(run.summary["draws"])) > 1

    add, calls = sampling._Recorder.add, iter(range(9))

    def interrupted(self, *arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        add(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(sampling._Recorder, "add", interrupted)
        assert cli(f"{DEPTH} out=cut").code == 130
    assert "Unfinished" in cli("cut", entry=report_main).out
    assert cli(f"{DEPTH} out=cut").code == 0
    assert_same_tables("whole", "cut")
    assert lab.load("cut").summary["verdicts"] == run.summary["verdicts"]

    before = snapshot("whole")
    assert cli(f"{DEPTH} out=whole").code == 0
    assert snapshot("whole") == before
    Path("whole/tables/log_kernel.csv").unlink()
    assert cli("whole", entry=report_main).code == 0
    assert lab.load("whole").summary["verdicts"] == run.summary["verdicts"]
    assert "can only be added to" in cli(f"{DEPTH} draws=1e6 out=whole").err


def test_the_budget_stops_it_and_a_larger_one_continues(cli):
    assert "budget of 0.001 s is spent" in cli(f"{DEPTH} budget=0.001 out=run").out
    assert lab.load("run").summary["draws"] == [400, 400, 400]
    assert "named claim is resolved" in cli(f"{DEPTH} resolve=[RANDOM] out=run").out
    assert "no claim has the words 'nonsense'" in cli(f"{DEPTH} resolve=nonsense out=run").err


def test_draws_stop_when_the_time_is_up(cli, monkeypatch):
    """Here the forecast of the time is far too low."""
    blocks, add = [], sampling._Recorder.add
    monkeypatch.setattr(sampling._Recorder, "add", lambda *all: (blocks.append(1), add(*all)))
    monkeypatch.setattr(resolving.Resolver, "_spent", property(lambda _: 1e3 * (len(blocks) > 3)))
    assert "is spent" in cli(f"{DEPTH} out=run").out
    assert len(blocks) == 4
    assert min(lab.load("run").summary["draws"]) >= 400


def test_it_stops_where_no_width_can_be_added(monkeypatch):
    monkeypatch.setattr(resolving, "MAX_WIDTH", 16)
    found = findings("experiment=depth", "draws=auto", "widths=[8]")
    assert "neither more draws nor any width" in found.notes[0]
    assert found.notes[0].endswith("400 at 8; 400 at 16.")


def test_a_wrong_theory_still_fails():
    overrides = *SMALL.split(), "widths=[32,64,128]", "draws=auto", "resolve=[Mean kernel tends]"
    found = findings(*overrides, "experiment.theory_weight_var=1.1")
    assert {v.verdict for v in found.verdicts if "Mean kernel tends" in v.claim} == {"fails"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("budget=5", "budget needs draws=auto"),
        ("draws=auto budget=-1", "budget must be"),
        ("draws=auto shards=2", "shards must be 1"),
        ("network.weight_var=critical network.activation=sign", "sign has no critical value"),
        ("network.weight_var=critical network=resnet", "plain stack"),
        ("network.weight_var=critical network.depth=2 network.activation=[relu,tanh]", "one act"),
    ],
)
def test_bad_values_get_one_line(cli, overrides, message):
    result = cli(overrides)
    assert (result.code, result.err.count("\n")) == (1, 1)
    assert message in result.err


@pytest.mark.parametrize("job", [SMALL, "experiment=recurrent data.points=1"], ids=["one", "two"])
def test_added_widths_reuse_the_folder(cli, job):
    assert cli(f"{job} widths=[16,32] draws=120 out=grown").code == 0
    before = {path: kept for path, kept in snapshot("grown/state").items() if path.suffix == ".npz"}
    assert cli(f"{job} widths=[8,16,24,32] draws=120 out=grown").code == 0
    assert before.items() <= snapshot("grown/state").items()
    assert cli(f"{job} widths=[8,16,24,32] draws=120 out=fresh").code == 0
    assert_same_tables("grown", "fresh")
    assert "widths=[8,16,24,32]" in cli(f"{job} widths=[16,64] draws=120 out=grown").err
    assert json.loads(Path("grown/manifest.json").read_text())["reference_width"] == 32


def test_a_sweep_at_the_critical_variance(cli):
    swept = "network.activation=relu,tanh network.weight_var=critical network.bias_var=0.05"
    result = cli(f"-m {swept} {SMALL} widths=[16,32] draws=auto budget=0.001 out=sweep")
    runs = lab.load("sweep").tables["runs"]
    assert list(runs["stopped"]) == ["budget spent"] * 2
    relu, tanh = runs["critical_weight_var"]
    assert (relu, tanh) == (2, pytest.approx(1.76, abs=0.005))  # Schoenholz et al. (2017)
    assert float(nngp.phases("tanh", tanh, 0.05).chi) == pytest.approx(1)
    assert lab.load("sweep/1").config["network"]["weight_var"] == tanh
    assert "1.76" in result.out
