import json
import shlex
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

from nngp_torch import lab
from nngp_torch.lab.cli import main
from nngp_torch.lab.running import combining, finishing

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
DEVICES = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


def reference(name):
    return json.loads((ROOT / "tests" / "reference" / f"{name}.json").read_text())


def f64(values, device="cpu"):
    return torch.tensor(values, dtype=torch.float64, device=device)


def normal_inputs(points, dimension, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(points, dimension, generator=generator, dtype=torch.float64)


def kernel_error(actual, expected):
    """The largest difference, in units of √(K_μμ K_νν)."""
    norm = expected.diagonal(dim1=-2, dim2=-1).sqrt()
    size = (norm[..., :, None] * norm[..., None, :]).clamp(min=1e-300)
    return float(((actual - expected).abs() / size).max())


@pytest.fixture(autouse=True, scope="session")
def one_thread_for_each_test_worker():
    torch.set_num_threads(1)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs `nngp` in this process, in an empty folder. Figures are skipped unless asked for."""
    monkeypatch.chdir(tmp_path)

    def run(command, plots=False, entry=main):
        with monkeypatch.context() as patch:
            for module in () if plots else (finishing, combining):
                patch.setattr(module, "save_plots", lambda folder, plots: [])
            code = entry(shlex.split(command))
        captured = capsys.readouterr()
        return SimpleNamespace(code=code, out=captured.out, err=captured.err)

    return run


def snapshot(folder):
    return {
        p: (p.read_bytes(), p.stat().st_mtime_ns) for p in Path(folder).rglob("*") if p.is_file()
    }


def findings(*overrides):
    """An experiment's analysis, without the folder and the figures."""
    return analyse(job_config(*overrides))


@cache
def job_config(*overrides):
    return lab.compose(*overrides)


def analyse(config, **changes):
    return lab.analyse(config | changes)


def nothing_fails(result, claim=""):
    """And something holds, so that an empty or wholly unresolved list doesn't pass."""
    found = statuses(result, claim)
    return "holds" in found and "fails" not in found


def statuses(result, claim="", layer=None):
    return {v.verdict for v in result.verdicts if claim in v.claim and layer in (None, v.layer)}
