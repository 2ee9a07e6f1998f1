import csv
import errno
import fcntl
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from conftest import ROOT, snapshot

from nngp_torch import lab, memory
from nngp_torch.lab.cli import report_main
from nngp_torch.lab.store.ledger import Writer
from nngp_torch.lab.store.results import parse_tables, write_tables

# An experiment that takes no time, so that every file can be damaged in every way.
EXPERIMENT = """
from dataclasses import dataclass
from nngp_torch.lab import Experiment, Findings, Verdict

@dataclass
class Means(Experiment):
    verdict: str = "holds"

    def measure(self, chunk):
        return {"kernel": chunk.kernels}

    def analyse(self, tallies):
        means = {f"n{n}": tally["kernel"].mean for n, tally in tallies.items()}
        rows = [{"key": n, "mean": float(mean.sum())} for n, mean in means.items()]
        return Findings({"means": rows}, [Verdict("A claim", self.verdict, "why")], [], means)
"""
JOB = "--config-dir conf experiment=means data=pair network.depth=1 widths=[4,8] draws=10"
DAMAGE = {
    "emptied": lambda content, other: b"",
    "without its last line": lambda content, other: content[: content[:-1].rfind(b"\n") + 1],
    "another run's": lambda content, other: other,
}


@pytest.fixture
def run(cli):
    Path("means.py").write_text(EXPERIMENT)
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/means.yaml").write_text("_target_: means.py:Means\nverdict: holds\n")
    return lambda extra: cli(f"{JOB} {extra}")


def contents(folder):
    return {path: content for path, (content, _) in snapshot(folder).items()}


def results(folder):
    loaded = lab.load(folder)
    tables = {name: table.to_csv() for name, table in loaded.tables.items()}
    return tables, {name: array.tolist() for name, array in loaded.arrays.items()}


@pytest.mark.parametrize(
    "name",
    [".hydra/config.yaml", "multirun.yaml", "failure.json", "manifest.json", "0/a.txt", ".lock"],
)
def test_a_foreign_folder_is_refused_untouched(run, name):
    Path("theirs", name).parent.mkdir(parents=True)
    Path("theirs", name).write_text('{"format": 1, "config": {}}')
    before = snapshot("theirs")
    for result in (run("out=theirs"), run("-m seed=0,1 out=theirs")):
        assert (result.code, result.err.count("\n")) == (1, 1)
    assert snapshot("theirs") == before


@pytest.mark.parametrize("how", DAMAGE)
def test_any_damaged_file_is_named_and_rebuilt(run, cli, how):
    assert run("out=whole").code == run("seed=1 data.correlation=0.1 out=other").code == 0
    expected = results("whole")
    for path, content in contents("whole").items():
        name = path.relative_to("whole")
        damaged = DAMAGE[how](content, Path("other", name).read_bytes())
        if damaged == content or (name.match("shard-*") and how == "another run's"):
            continue
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree("whole", "run")
        Path("run", name).write_bytes(damaged)
        try:
            outcome = results("run")
        except ValueError as error:
            outcome = str(error)
        assert outcome == expected or f"run/{name}" in outcome
        result = cli("run", entry=report_main)
        assert f"run/{name}" in result.err
        if name.match("state/*/*.npz"):
            assert (result.code, result.err.count("\n")) == (1, 1)
            result = run("out=run")
            assert Path("run", name).stat().st_size == len(content)
        assert result.code == 0
        assert results("run") == expected
        assert damaged in contents("run").values()


def test_the_command_mends_a_sweep(run):
    assert run("-m seed=0,1 out=sweep").code == 0
    expected, names = results("sweep"), ["manifest.json", "tables/runs.csv", "1/summary.json"]
    for name in names:
        Path("sweep", name).write_text("")
    result = run("-m seed=0,1 out=sweep")
    assert result.code == 0
    assert all(f"sweep/{name}" in result.err for name in names)
    assert results("sweep") == expected


def test_fewer_draws_never_replace_a_finished_result(run, cli):
    assert run("out=run").code == 0
    shutil.rmtree("run/state/1")
    Path("run/summary.json").write_text("{")
    before = contents("run")
    result = cli("run", entry=report_main)
    assert result.code == 1
    assert "summary.json" in result.err
    assert contents("run") == before


def test_a_users_files_are_neither_read_nor_touched(run):
    assert run("out=run").code == run("out=clean draws=20").code == 0
    segment = next(Path("run/state/0").iterdir())
    names = ["tables/mine.csv", "failure.json", ".unfinished-notes", "state/shard-0 (copy).json"]
    mine = [
        segment.with_stem(f"{segment.stem} (conflicted copy)"),
        *map(Path("run").joinpath, names),
    ]
    for path in mine:
        path.write_text("mine")
    result = run("out=run draws=20")
    assert result.code == 0
    assert "conflicted copy" in result.err
    assert results("run") == results("clean")
    assert all(path.read_text() == "mine" for path in mine)


def test_a_users_file_with_a_name_that_we_need(run):
    Path("stop.py").write_text("def stop(chunk): raise KeyboardInterrupt")
    assert run("out=run observables=[stop.py:stop]").code == 130
    Path("run/report.html").write_text("mine")
    assert "run/report.html was not written by nngp" in run("out=run").err
    Path("run/report.html").rename("run/mine.html")
    assert run("out=run").code == 0
    assert Path("run/mine.html").read_text() == "mine"


@pytest.mark.parametrize("name", ["kernel", "gaussianity", "quantiles"])
def test_format_1_cut_at_any_line_is_found(tmp_path, name):
    shutil.copytree(ROOT / "tests" / "stored" / "format-1", tmp_path / "run")
    path = tmp_path / "run" / "tables" / f"{name}.csv"
    lines = path.read_text().splitlines(keepends=True)
    for text in ("".join(lines)[:-3], *("".join(lines[:n]) for n in range(len(lines)))):
        path.write_text(text)
        with pytest.raises(ValueError, match=f"{name}.csv"):
            lab.load(tmp_path / "run")


def test_format_1_is_checked_against_its_report(tmp_path):
    shutil.copytree(ROOT / "tests" / "stored" / "format-1", tmp_path / "run")
    page = '<summary>scaling <span class="quiet">(2 rows)</span>'
    (tmp_path / "run" / "report.html").write_text(page)
    with pytest.raises(ValueError, match=r"scaling\.csv has 0 rows of 2"):
        lab.load(tmp_path / "run")


def test_labels_stay_text(tmp_path):
    labels = ["\t=1", "\r=1", "  @a", "\n+1", "a\r=1", "'\t=1", "''=1", "-x", "'a", " a"]
    table = pd.DataFrame(dict.fromkeys(labels, labels))
    write_tables(Writer(tmp_path), {"t": table})
    with (tmp_path / "tables" / "t.csv").open(newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert len(cells) == len(labels) * (len(labels) + 1)
    assert not any(cell.lstrip()[0] in "=+-@" or cell[0] in "\t\r" for cell in cells)
    pd.testing.assert_frame_equal(parse_tables(tmp_path, ["t"])["t"], table)
    (tmp_path / "tables" / "t.csv").write_text("'=a\n'\t=1\n'=1\n")
    assert parse_tables(tmp_path, ["t"], format=1)["t"].to_dict("list") == {"'=a": ["'\t=1", "=1"]}


def test_a_disk_too_small_is_refused_beforehand(run, monkeypatch):
    large = "data=sphere data.points=300 shards=2"
    assert run(f"{large} out=measured").code == 0
    used = sum(map(len, contents("measured").values()))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=used * 0.95))
    assert "MB of disk space" in run(f"{large} out=run").err
    assert not Path("run").exists()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=used * 2))
    assert run(f"{large} out=run").code == 0


@pytest.mark.parametrize("number", [errno.ENOSYS, 524])
def test_a_file_system_without_locks(run, monkeypatch, number):
    def flock(*_):
        raise OSError(number, "not here")

    monkeypatch.setattr(fcntl, "flock", flock)
    assert "NNGP_WITHOUT_LOCKS=1" in run("out=run").err
    monkeypatch.setenv("NNGP_WITHOUT_LOCKS", "1")
    assert run("out=run").code == 0


@pytest.mark.parametrize("jobs", ["experiment.verdict=fails", "-m experiment.verdict=holds,fails"])
def test_strict(run, jobs):
    assert run(f"{jobs} strict=true out=run").code == 3
    assert run(f"{jobs} out=run").code == run("strict=true out=good").code == 0
    again = run(f"{jobs} strict=true out=run")
    assert again.code == 3
    assert '"fails" for A claim' in again.err
    assert "strict" not in json.loads(Path("run/summary.json").read_text())["config"]
    assert "strict must be" in run("strict=maybe").err


@pytest.mark.parametrize(
    ("files", "variables"),
    [
        ({"own": "0::/a/b", "a/b/memory.max": "max", "a/memory.max": "6291456"}, {}),
        ({"own": "3:cpu:/\n2:memory:/job", "memory/job/memory.limit_in_bytes": "6291456"}, {}),
        ({"own": "2:memory:/on/the/host", "memory/memory.limit_in_bytes": "6291456"}, {}),
        ({}, {"MEM_PER_CPU": "2", "CPUS_ON_NODE": "3", "MEM_PER_NODE": "0"}),
        ({}, {"MEM_PER_GPU": "3", "GPUS_ON_NODE": "2"}),
    ],
)
def test_memory_limits_are_counted(tmp_path, monkeypatch, files, variables):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", str(tmp_path / "own"))
    monkeypatch.setattr(memory, "_CGROUP_ROOT", str(tmp_path))
    assert memory.memory_of(torch.device("cpu")) == 6 * 2**20
