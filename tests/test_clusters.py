import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nngp_torch import MLP, lab
from nngp_torch.lab.running import cluster
from nngp_torch.sampling.ensemble import Ensemble

BLOCK = Ensemble(MLP(2), np.eye(2), 512, device="cpu").block_size
JOB = f"data=pair network.depth=2 widths=512 draws={4 * BLOCK} device=cpu observables=[mine.py:f]"
LOCAL = "hydra/launcher=submitit_local"
# In a task, the block that starts at the draw in a file's name runs that file's text, once.
OBSERVABLE = """
import os, pathlib, signal, time
def f(chunk):
    with open("drawn.txt", "a") as log:
        print(chunk.start, file=log)
    order = pathlib.Path(f"at-{chunk.start}")
    if order.exists():
        code = order.read_text()
        order.unlink()
        exec(code)
    return chunk.kernels[:, -1, 0, 0]
"""


@pytest.fixture(autouse=True)
def observable(cli):
    Path("mine.py").write_text(OBSERVABLE)


def drawn():
    return [int(line) // BLOCK for line in Path("drawn.txt").read_text().split()]


def test_a_preempted_task_continues_and_is_merged(cli):
    order = "time.sleep(0.5); os.kill(os.getpid(), signal.SIGUSR2); time.sleep(1)"
    Path(f"at-{3 * BLOCK}").write_text(order)
    result = cli(f"{JOB} {LOCAL} shards=2 out=parts")
    assert result.code == 0, result.err
    assert sorted(drawn()) == [0, 1, 2, 3, 3]
    assert not Path("parts/failure.json").exists()
    assert cli(f"{JOB} out=whole").code == 0
    for name, table in lab.load("whole").tables.items():
        pd.testing.assert_frame_equal(lab.load("parts").tables[name], table, rtol=1e-8, atol=1e-12)


def test_the_others_are_waited_for_when_a_task_is_killed(cli):
    Path("at-0").write_text("os.kill(os.getpid(), signal.SIGKILL)")
    Path(f"at-{3 * BLOCK}").write_text("time.sleep(1)")
    result = cli(f"{JOB} {LOCAL} shards=2 out=parts")
    assert result.code == 1
    assert "was killed" in result.err
    Path("drawn.txt").unlink()
    assert cli(f"{JOB} out=parts").code == 0
    assert sorted(drawn()) == [0, 1]


def test_interrupting_the_command_ends_its_tasks(cli):
    Path("at-0").write_text(f"os.kill({os.getpid()}, signal.SIGTERM); time.sleep(60)")
    assert cli(f"{JOB} {LOCAL} out=run").code == 130
    assert cli(f"{JOB} out=run").code == 0  # a task that still ran would hold the folder


def test_many_tasks_make_several_arrays_which_are_all_cancelled(cli, monkeypatch):
    Path("bin").mkdir()
    programs = {
        "sbatch": 'cat "$1" >> scripts; echo Submitted batch job $(grep -c -e --array scripts)',
        "scancel": 'echo "$1" >> cancelled',
        "srun": "",
    }
    for name, text in programs.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{text}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}:{os.environ['PATH']}")

    def interrupt(jobs):
        raise KeyboardInterrupt

    monkeypatch.setattr(cluster, "_wait", interrupt)
    assert cli(f"{JOB} launcher=slurm hydra.launcher.partition=gpu shards=1003").code == 130
    scripts = Path("scripts").read_text()
    assert re.findall(r"--array=0-(\d+)", scripts) == ["999", "2"]
    assert scripts.count("--partition=gpu") == scripts.count("--time=240") == 2
    assert Path("cancelled").read_text().split() == ["1", "2"]
