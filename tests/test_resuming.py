import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, snapshot

from nngp_torch import MLP, lab
from nngp_torch.lab.cli import report_main
from nngp_torch.lab.running import sampling
from nngp_torch.sampling.ensemble import Ensemble

JOB = "data=pair network.depth=2 widths=[512,1024] device=cpu observables=[mine.py:watch]"
BLOCKS = {n: Ensemble(MLP(2), np.eye(2), n, device="cpu").block_size for n in (512, 1024)}
STOP, FEWER, DRAWS = 2 * BLOCKS[1024], BLOCKS[512] + 100, 3 * BLOCKS[1024] + 100
WATCH = f"""
import pathlib, time
def watch(chunk):
    with open("drawn.txt", "a") as log:
        print(chunk.width, chunk.start, file=log)
    if chunk.width == 1024 and chunk.start >= {STOP}:
        if pathlib.Path("interrupt").exists():
            raise KeyboardInterrupt
        while pathlib.Path("hang").exists():
            time.sleep(0.05)
    return chunk.kernels[:, -1, 0, 0]
"""


@pytest.fixture
def run(cli):
    Path("mine.py").write_text(WATCH)

    def run(extra, draws=DRAWS):
        Path("drawn.txt").write_text("")
        return cli(f"{JOB} draws={draws} {extra}")

    return run


def drawn():
    return {tuple(map(int, line.split())) for line in Path("drawn.txt").read_text().splitlines()}


def tables(folder):
    return {path.name: path.read_text() for path in Path(folder, "tables").iterdir()}


def equals_an_uninterrupted_run(run, folder):
    return run("out=straight").code == 0 and tables(folder) == tables("straight")


def test_ctrl_c_then_report_then_continue(run, cli):
    Path("interrupt").touch()
    assert run("out=run").code == 130
    assert cli("run", entry=report_main).code == 0
    assert f"Unfinished: {DRAWS + STOP:,} of {2 * DRAWS:,}" in Path("run/report.html").read_text()
    Path("interrupt").unlink()
    assert run("out=run").code == 0
    assert min(drawn()) == (1024, STOP)
    assert equals_an_uninterrupted_run(run, "run")


def test_sigkill_and_a_second_process(run):
    Path("hang").touch()
    script = "from nngp_torch.lab import cli; import nngp_torch.lab.running.sampling as s"
    script += "; s.SAVE_EVERY = 0; cli.main()"
    process = subprocess.Popen(
        [sys.executable, "-c", script, *JOB.split(), f"draws={DRAWS}", "out=run"]
    )
    try:
        for _ in range(2000):
            if list(Path("run/state/1").glob(f"0-{STOP}-*")):
                break
            assert process.poll() is None
            time.sleep(0.05)
        else:
            pytest.fail("the run never saved its first blocks")
        assert "in use by another process" in run("out=run").err
    finally:
        process.send_signal(signal.SIGKILL)
        process.wait()
    Path("hang").unlink()
    assert run("out=run").code == 0
    assert min(drawn()) == (1024, STOP)
    assert equals_an_uninterrupted_run(run, "run")


@pytest.mark.parametrize("writes", [3, 8, 16])
def test_a_full_disk(run, monkeypatch, writes):
    calls = iter(range(1000))

    def fsync(_):
        if next(calls) >= writes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(sampling, "SAVE_EVERY", 0)
        patch.setattr(os, "fsync", fsync)
        result = run("out=run")
    assert result.code == 1
    assert "No space left" in result.err
    assert run("out=run").code == 0
    assert equals_an_uninterrupted_run(run, "run")


@pytest.mark.parametrize("shards", [1, 3])
def test_raising_draws_reuses_them(run, shards):
    assert run("out=run", draws=FEWER).code == run(f"out=run shards={shards}").code == 0
    assert min(start for _, start in drawn()) == BLOCKS[512]
    assert run("out=straight").code == 0
    for name, table in lab.load("straight").tables.items():
        pd.testing.assert_frame_equal(lab.load("run").tables[name], table, check_exact=shards == 1)


def test_other_changes_are_refused_and_change_nothing(cli):
    Path("helper.py").write_text("SLOPE = 0.5\n")
    Path("act.py").write_text("from helper import SLOPE\ndef f(h): return h * SLOPE\n")
    np.save("x.npy", np.eye(2))
    job = "data=file data.path=x.npy network.activation=act.py:f widths=8 draws=100 out=run"
    assert cli(job).code == 0
    before = snapshot("run")
    assert "seed was 0 and is now 1" in cli(f"{job} seed=1").err
    assert "can only be raised" in cli(f"{job} draws=50").err
    assert "other jobs" in cli(f"-m {job} seed=0,1").err
    np.save("x.npy", 2 * np.eye(2))
    assert "the inputs changed" in cli(job).err
    np.save("x.npy", np.eye(2))
    Path("helper.py").write_text("SLOPE = 0.6\n")
    assert "the code of act.py:f changed" in cli(job).err
    assert snapshot("run") == before


def test_files_that_no_run_wrote_are_safe(cli):
    Path("mine/plots").mkdir(parents=True)
    assert "that no run wrote" in cli("data=pair out=mine").err
    assert [path.name for path in Path("mine").iterdir()] == ["plots"]


@pytest.mark.parametrize(
    "stored", sorted((ROOT / "tests" / "stored").glob("format-*")), ids=lambda p: p.name
)
def test_stored_runs_always_open(cli, stored):
    shutil.copytree(stored, "run")
    run = lab.load("run")
    assert run.config["network"]["depth"] == 2
    assert run.tables["kernel"].query("layer == 1 and mu == nu").theory.tolist() == pytest.approx(
        [0.5] * 4
    )
    redrawn = cli("run", plots=True, entry=report_main)
    assert redrawn.code == 0
    assert "tables/" not in redrawn.err
    assert Path("run/plots/kernels.png").exists()
    shutil.rmtree("run/tables")
    assert cli("run", entry=report_main).code == 0
    pd.testing.assert_frame_equal(lab.load("run").tables["kernel"], run.tables["kernel"])
    Path("run/summary.json").write_text(json.dumps(run.summary | {"format": 999}))
    with pytest.raises(ValueError, match="upgrade"):
        lab.load("run")


def test_a_raise_that_is_abandoned_keeps_the_finished_result(run, cli):
    assert run("out=run", draws=FEWER).code == 0
    finished = tables("run")
    Path("interrupt").touch()
    assert run("out=run").code == 130
    assert cli("run", entry=report_main).code == 0
    assert tables("run") == finished
    Path("run/tables/kernel.csv").unlink()
    assert run("out=run", draws=FEWER).code == 0
    assert tables("run") == finished
