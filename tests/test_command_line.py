import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT, snapshot

import nngp_torch as nngp
from nngp_torch import lab
from nngp_torch.lab.cli import report_main

QUICK = "data=pair network.depth=2 widths=[8,16] draws=200"
COLUMNS = {
    "kernel": "width layer mu nu estimate stderr theory",
    "convergence": "width layer n sum_inverse_width quantity estimate stderr",
    "gaussianity": "width layer test statistic p_value",
    "independence": "width layer test statistic p_value",
    "scaling": "quantity layer exponent stderr expected",
}


def test_a_run_folder_and_its_rebuild(cli):
    Path("mine.py").write_text(
        "import torch\n"
        "def swish(h): return h * torch.sigmoid(h)\n"
        "def trace(chunk): return {'=<b>$^$': chunk.kernels.diagonal(dim1=2, dim2=3).sum(-1)}\n"
    )
    command = "widths=[8,16] draws=1001 data.points=7 network.activation=mine.py:swish out=run"
    result = cli(f"{command} observables=[mine.py:trace]", plots=True)
    assert result.code == 0
    assert "Mean kernel" in result.out
    assert "run/report.html" in result.out
    run = lab.load("run")
    for name, columns in COLUMNS.items():
        assert set(columns.split()) <= set(run.tables[name])
    assert {"format", "verdicts", "config", "versions", "device", "timings"} <= set(run.summary)
    assert run.summary["networks_drawn"] == 2002
    direct = nngp.estimate(nngp.MLP(4, "silu"), run.arrays["x"], 16, 1001)
    assert np.allclose(run.arrays["kernel_estimate"][1], direct.mean, rtol=1e-5)
    trace = run.tables["convergence"].query("quantity == '=<b>$^$' and width == 16").estimate
    assert np.allclose(trace, torch.einsum("lii->l", direct.mean))
    assert "'=<b>" in Path("run/tables/observables.csv").read_text()
    assert "<b>" not in Path("run/report.html").read_text()
    assert Path("run/.hydra/overrides.yaml").exists()
    plots = {path.name for path in Path("run/plots").iterdir()}
    assert {"kernels.png", "kernels.pdf", "observables.png"} <= plots

    tables = {path: content for path, (content, _) in snapshot("run/tables").items()}
    shutil.rmtree("run/tables")
    Path("run/report.html").unlink()
    assert cli("run", entry=report_main).code == 0
    assert {path: content for path, (content, _) in snapshot("run/tables").items()} == tables
    assert Path("run/report.html").exists()


def test_numbers_as_people_type_them(cli):
    assert cli("data=pair draws=1e3 network.activation=ReLU widths=16 out=run").code == 0
    config = json.loads(Path("run/summary.json").read_text())["config"]
    assert (config["draws"], config["network"]["activation"], config["widths"]) == (
        1000,
        "relu",
        [16],
    )


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("network.depth=0", "network.depth"),
        ("network.weight_var=nan", "network.weight_var"),
        ("network.ratios=[1,2]", "network.ratios has 2 entries"),
        ("network.activation=rleu", "did you mean relu"),
        ("network.activation=torch.nn.Softmin", "network.activation"),
        ("network.activation=absent.py:f", "network.activation: can't load"),
        ("widht=3", "did you mean widths"),
        ("+widht=3", "did you mean widths"),
        ("depth=3", "did you mean network.depth"),
        ("+network.dpeth=3", "did you mean network.depth"),
        ("widths=[]", "widths"),
        ("draws=1.5", "draws"),
        ("seed=0,1", "add -m"),
        ("device=cuda:99", "device cuda:99 is missing"),
        ("experiment=convergance", "did you mean convergence"),
        ("data=file", "data.path is required"),
        ("data.points=5000", "data.points"),
        ("data.preprocess=whiten", "data.preprocess"),
        ("widths=[1,", "can't parse"),
        ("data=sphere data.points=200000", "GB of memory"),
        ("widths=1e9 network.depth=100", "GB of memory"),
    ],
)
@pytest.mark.filterwarnings("ignore:Implicit dimension")
def test_bad_values_get_one_line_and_no_folder(cli, override, words):
    result = cli(override)
    assert result.code == 1
    assert words in result.err
    assert result.err.count("\n") == 1
    assert not list(Path().iterdir())


def test_runs_in_the_same_second_get_two_folders(cli):
    assert cli(QUICK).code == cli(QUICK).code == 0
    assert len(list(Path("outputs").iterdir())) == 2


def test_help_lists_experiments_without_loading_torch():
    script = """
import sys, nngp_torch.lab.cli as cli
cli.main(["--help"]), cli.main(["+widht=3"]), cli.main(["network.depth=0"])
assert "torch" not in sys.modules
"""
    shown = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    )
    for config in (ROOT / "configs" / "experiment").iterdir():
        assert f"experiment={config.stem} " in shown.stdout
    assert "network.activation=" in shown.stdout


def test_the_wheel_runs_from_an_empty_folder(tmp_path):
    source, site, empty = tmp_path / "source", tmp_path / "site", tmp_path / "empty"
    for name in ("nngp_torch", "experiments", "configs"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "-q"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, source], check=True
    )
    subprocess.run(
        [*pip, "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl")], check=True
    )
    empty.mkdir()
    # -S skips the editable install's hook, so only the wheel can supply the package.
    paths = f"{site}:{sysconfig.get_path('purelib')}"
    command = [sys.executable, "-S", site / "bin" / "nngp", "widths=[8,16]", "draws=200"]
    subprocess.run(
        command, cwd=empty, env={"PYTHONPATH": paths, "HOME": str(Path.home())}, check=True
    )
    assert "data:image/png" in next(empty.glob("outputs/*/report.html")).read_text()
