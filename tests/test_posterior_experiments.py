"""The experiments that run Markov chains."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import findings
from laws import Z_BOUND
from nngp_experiments.posterior_methods import Reweighting

from nngp_torch import lab
from nngp_torch.lab.cli import report_main
from nngp_torch.sampling.chains import running, sets

SMALL = ("experiment=posterior", "network.depth=1", "data.points=4", "draws=20000")


def frames(result):
    return {name: pd.DataFrame(table) for name, table in result.tables.items()}


def test_the_method_is_chosen_at_each_width_and_both_agree():
    given = (*SMALL, "experiment.targets=[6,-6,6]", "widths=[8,2048]")
    chosen = frames(findings(*given))
    assert list(chosen["weights"]["method"]) == ["chains", "reweighting"]
    assert chosen["predictions"]["reliable"].all()
    chains = frames(findings(*given, "experiment.sampler=chains"))
    for name in ("predictions", "posterior_kernel"):
        first, second = (each[name].query("width == 2048") for each in (chosen, chains))
        error = np.hypot(first["stderr"], second["stderr"])
        assert (abs(first["estimate"] - second["estimate"]) < Z_BOUND * error).all()
    assert (abs(second["estimate"] - second["gp"]) > Z_BOUND * error).any()


def test_many_inputs_take_the_chains():
    result = findings(
        *SMALL, "data.points=24", "experiment.train=20", "experiment.targets=parity", "widths=[64]"
    )
    kernel = frames(result)["posterior_kernel"]
    assert kernel["mu"].nunique() == 12
    whole = result.arrays["posterior_kernels/64/mean"]
    assert whole.shape == (2, 20, 20)
    assert np.allclose(whole[1].numpy()[kernel["mu"], kernel["nu"]], kernel["estimate"])
    first_order, gp = ((kernel["estimate"] - kernel[name]).std() for name in ("first_order", "gp"))
    assert first_order < gp / 2


@pytest.mark.parametrize(
    "experiment",
    [(*SMALL, "experiment.sampler=chains"), ("experiment=proportional", "experiment.test=2")],
)
def test_unmixed_chains_give_no_numbers(experiment, monkeypatch):
    monkeypatch.setattr(running.Mixing, "shortfall", lambda *_: 1e9)
    result = findings(*experiment, "widths=[4]", "draws=100")
    table = frames(result)["predictions"]
    assert table["estimate"].isna().all() or "sampled" not in set(table["source"])
    assert {each.verdict for each in result.verdicts} == {"not resolved"}


def test_sets_of_chains_resume_and_split_into_shards(cli, monkeypatch):
    job = "experiment=proportional widths=[3] experiment.test=3"
    begun, run_chains = [], sets.run_chains

    def interrupted_once(problem, seed, device, number, stop):
        begun.append(number)
        if begun == [0, 1]:
            raise KeyboardInterrupt
        return run_chains(problem, seed, device, number, stop)

    monkeypatch.setattr(sets, "run_chains", interrupted_once)
    assert cli(f"{job} out=resumed").code != 0
    assert cli(f"{job} out=resumed", plots=True).code == 0
    assert begun == [0, 1, 1]
    assert Path("resumed/plots/proportional.png").exists()
    assert cli(f"{job} out=sharded shards=3").code == 0
    resumed, sharded = (lab.load(name).tables for name in ("resumed", "sharded"))
    assert list(resumed["chains"]["sets"]) == [2]
    assert resumed["predictions"].equals(sharded["predictions"])


def test_a_run_that_was_reweighted_goes_on_with_chains(cli, monkeypatch):
    job = " ".join([*SMALL[:3], "experiment.targets=[6,-6,6] widths=[8] out=run"])
    with monkeypatch.context() as patch:
        patch.setattr(Reweighting, "collapses", lambda *_: False)
        assert cli(f"{job} draws=20000").code == 0
    stored = lab.load("run").tables["predictions"]
    assert cli("run", entry=report_main).code == 0
    assert cli(f"{job} draws=20000").code == 0
    assert lab.load("run").tables["predictions"].equals(stored)
    assert cli(f"{job} draws=100001").code == 0
    assert lab.load("run").tables["predictions"]["reliable"].all()
