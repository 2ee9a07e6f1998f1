"""Runs every snippet and command of the manual, at a small size."""

import re
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import ROOT

from nngp_torch.lab.cli import report_main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SMALLER = {
    "regression": "experiment.grid=2",
    "criticality": "experiment.grid=4",
    "saddle": "experiment.multiples=[0.5]",
    "proportional": "experiment.inputs_per_width=0.1 experiment.test=2",
}
FOR_GPT_2 = "widths=[64,128] draws=10 data.points=2 data.length=2 experiment.limit_error=0.1"


def run_command(cli, line, plots):
    program, _, arguments = line.partition(" #")[0].strip().partition(" ")
    if program == "make":
        subprocess.run(
            ["make", "--dry-run", "-C", ROOT, arguments.split()[0]], check=True, capture_output=True
        )
        return
    if program == "nngp-report":
        result = cli(arguments, entry=report_main)
    elif "launcher=" in arguments:  # the launchers have tests of their own
        result = cli(re.sub(r"-m |,\d", "", arguments) + " --cfg hydra")
    else:
        assert program == "nngp"
        smaller = [extra for name, extra in SMALLER.items() if f"experiment={name}" in arguments]
        draws = "budget=0.2" if "draws=auto" in arguments else "draws=120"
        sizes = FOR_GPT_2 if "gpt2.py" in arguments else f"widths=[16,32,48] {draws}"
        result = cli(" ".join([arguments, *smaller, sizes]), plots)
    assert result.code == 0, f"{line}\n{result.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page(page, cli, monkeypatch):
    generator = np.random.default_rng(0)
    images = SimpleNamespace(
        data=generator.integers(0, 256, (1400, 784)), target=generator.integers(0, 10, 1400)
    )
    monkeypatch.setattr("sklearn.datasets.fetch_openml", lambda **_: images)
    torch.manual_seed(0)
    text, names = page.read_text(), {"__name__": __name__}
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if file := re.fullmatch(r"# ([\w/]+\.\w+)", block.partition("\n")[0]):
            Path(file[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(file[1]).write_text(block.partition("\n")[2])
        elif language == "python":
            exec(block, names)
        else:
            assert language == "sh"
            for line in block.splitlines():
                run_command(
                    cli,
                    line,
                    plots=(page.name == "gallery.md" and "sweep" not in line) or "sparsity" in line,
                )


def anchors(page):
    """Those that GitHub gives its headings."""
    text = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
    for source in re.findall(r"`((?:\w+/)+\w+\.py)`", text):
        assert (ROOT / "nngp_torch" / source).exists(), source


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[[^]]*\]\(docs/([\w-]+\.md)\)", PAGES[0].read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(page.name for page in PAGES[1:])


def test_the_reference_is_current():
    pytest.importorskip("gpytorch")
    page = runpy.run_path(ROOT / "docs/make_reference.py")["page"]()
    assert (ROOT / "docs/reference.md").read_text("utf-8") == page, "run `make reference`"
