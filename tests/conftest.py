import json
import shlex
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

from nngp_torch import lab

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
DEVICES = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]


@contextmanager
def skipped_without_hydra():
    """`make gpu` may run in a Python that lacks the command line's packages."""
    try:
        yield
    except (ModuleNotFoundError, pytest.Collector.CollectError) as error:
        missing = error if isinstance(error, ModuleNotFoundError) else error.__cause__
        if getattr(missing, "name", None) not in ("hydra", "omegaconf", "rich"):
            raise
        pytest.skip("needs Hydra, OmegaConf and Rich, which `make wheels` gathers")


class ModuleThatMayNeedHydra(pytest.Module):
    def collect(self):
        with skipped_without_hydra():
            return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return ModuleThatMayNeedHydra.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with skipped_without_hydra():
        return (yield)


pytest_runtest_setup = pytest_runtest_call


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
    """Runs `nngp` in this process, in an empty folder. Figures are skipped unless asked for.

    Every figure that is drawn must pass `figure_checks`.
    """
    from figure_checks import faults

    from nngp_torch.lab.cli import main
    from nngp_torch.lab.report import pages, rendering
    from nngp_torch.lab.running import combining, finishing

    monkeypatch.chdir(tmp_path)
    found = []

    def rendered_and_checked(figures, cores):
        files = rendering.all_rendered(figures, 1)
        found.extend(f"figure {n}: {each}" for n, one in enumerate(figures) for each in faults(one))
        return files

    monkeypatch.setattr(pages, "all_rendered", rendered_and_checked)

    def run(command, plots=False, entry=main):
        with monkeypatch.context() as patch:
            for module in () if plots else (finishing, combining):
                patch.setattr(module, "save_plots", lambda folder, plots: [])
            code = entry(shlex.split(command))
        captured = capsys.readouterr()
        assert not found, command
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
