import shutil
from pathlib import Path

import pandas as pd
import pytest
from conftest import ROOT, snapshot

from nngp_torch import lab
from nngp_torch.lab.cli import report_main
from nngp_torch.lab.report.comparison import comparison_plots
from nngp_torch.lab.running.slots import Share, Slots

QUICK = "data=pair widths=[8,16] draws=200"


def test_one_failure_hides_nothing(cli):
    result = cli(f"-m {QUICK} network.depth=2,0,-1,3 out=sweep", plots=True)
    assert result.code == 1
    page = Path("sweep/report.html").read_text()
    for text in (result.err, page):
        assert "network.depth=0" in text
        assert "network.depth=-1" in text
    assert 'href="3/report.html"' in page
    sweep = lab.load("sweep")
    assert set(sweep.tables["kernel"]["network.depth"]) == {2, 3}
    assert list(sweep.tables["runs"].status) == ["finished", "failed", "failed", "finished"]
    assert Path("sweep/plots/by_width_convergence.pdf").exists()
    assert Path("sweep/plots/compare_convergence.pdf").exists()
    assert Path("sweep/plots/collapse_convergence.png").exists()
    shutil.rmtree("sweep/tables")
    assert cli("sweep", entry=report_main).code == 0
    pd.testing.assert_frame_equal(lab.load("sweep").tables["kernel"], sweep.tables["kernel"])


def test_a_failure_while_sampling_is_named(cli):
    Path("mine.py").write_text(
        "def odd(chunk):\n    if chunk.net.depth == 1: raise SystemExit('no')\n    return chunk.kernels\n"
    )
    result = cli(f"-m {QUICK} network.depth=1,2 observables=[mine.py:odd] out=sweep")
    assert result.code == 1
    assert "run 0 (network.depth=1) failed: SystemExit: no" in result.err
    assert set(lab.load("sweep").tables["observables"].run) == {1}


def test_no_state_leaks_between_jobs(cli):
    assert cli(f"-m {QUICK} seed=0,1,0 out=sweep").code == cli(f"{QUICK} out=alone").code == 0
    first, other, again, alone = (
        Path(folder, "tables/convergence.csv").read_text()
        for folder in ("sweep/0", "sweep/1", "sweep/2", "alone")
    )
    assert first == again == alone != other


def test_a_sweep_keeps_finished_jobs_and_refuses_others(cli):
    assert cli(f"-m {QUICK} seed=0,1 out=sweep").code == 0
    runs = snapshot("sweep/0")
    assert cli(f"-m {QUICK} seed=0,1 out=sweep").code == 0
    assert snapshot("sweep/0") == runs
    before = snapshot("sweep")
    for change in ("-m seed=0,2", "-m seed=0,1 network.depth=2", "seed=0"):
        assert cli(f"{QUICK} {change} out=sweep").code == 1
    assert snapshot("sweep") == before


@pytest.mark.parametrize("swept", ["network.depth=1,2", "draws=20,30", "data=pair,circle"])
def test_a_run_in_the_wrong_folder_is_named_and_left_out(cli, swept):
    assert cli(f"-m data=pair widths=8 draws=20 {swept} out=sweep").code == 0
    shutil.copytree("sweep/0", "sweep/1", dirs_exist_ok=True)
    result = cli("sweep", entry=report_main)
    assert result.code == 1
    assert "sweep/1 holds another job" in result.err
    assert set(lab.load("sweep").tables["kernel"].run) == {0}


@pytest.mark.parametrize(
    "preset", sorted((ROOT / "configs" / "sweep").iterdir()), ids=lambda p: p.stem
)
def test_presets_run_by_their_own_command(cli, preset):
    command = next(line for line in preset.read_text().splitlines() if line.startswith("# nngp "))
    command = command.replace("data=openml", "data=digits")
    assert cli(f"{command.removeprefix('# nngp ')} widths=16 draws=50 out=sweep").code == 0
    assert len(lab.load("sweep").tables["runs"]) > 1


def test_shards_across_a_launcher_equal_one_job(cli):
    job = "data=pair network.depth=2 widths=[256,512] draws=2500"
    assert cli(f"{job} out=whole").code == 0
    assert cli(f"{job} launcher=joblib shards=2 out=parts").code == 0
    assert len(list(Path("parts/state").glob("shard-*.json"))) == 2
    for name, table in lab.load("whole").tables.items():
        pd.testing.assert_frame_equal(lab.load("parts").tables[name], table, rtol=1e-8, atol=1e-12)


def test_parallel_jobs_share_cores_and_gpus(tmp_path):
    slots = Slots(tmp_path, count=2, cores=5)
    with slots.take() as first, slots.take() as second:
        assert (first.threads, second.threads) == (3, 2)
        assert (first.device("auto", gpus=2), second.device("cuda", gpus=2)) == ("cuda:0", "cuda:1")
    assert Share(1, 1).device("cpu", gpus=2) == "cpu"
    assert Share(1, 1).device("auto", gpus=0) == "auto"


@pytest.mark.parametrize(("values", "images"), [(3, 0), (8, 1)])
def test_two_keys_give_curves_or_a_heat_map(values, images):
    rows = [
        {"run": f"{a}{b}", "a": a, "b": f"${b}^", "quantity": "q", "estimate": a * b, "stderr": 1}
        for a in range(10)
        for b in range(values)
    ]
    (plot,) = comparison_plots({"table": pd.DataFrame(rows)}, ["a", "b"])
    plot.figure.draw_without_rendering()
    assert len(plot.figure.axes[0].images) == images
    assert len(plot.figure.axes[0].containers) == values * (1 - images)


def test_helpers_of_one_name_are_never_confused(cli):
    for folder in ("one", "two"):
        Path(folder).mkdir()
        Path(folder, "twin.py").write_text("from torch import tanh")
        Path(folder, "act.py").write_text("from twin import tanh")
    result = cli(f"-m {QUICK} network.activation=one/act.py:tanh,two/act.py:tanh")
    assert "already loaded; rename one" in result.err
