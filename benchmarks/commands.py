"""Whole commands, each in a process of its own."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from timing import figure, table

RSS_UNIT = 1 if sys.platform == "darwin" else 1024  # bytes in a unit of ru_maxrss
# A child inherits its parent's peak memory, so this small process stands between.
GO_BETWEEN = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
NNGP = "import sys; from nngp_torch.lab.cli import main; sys.exit(main())"
# The command, ended where it announces its jobs and would begin to sample.
UNTIL_PLANNED = f"""
import os
from nngp_torch.lab.cli import console
console.announce = lambda *_: os._exit(0)
{NNGP}
"""


class Cost(NamedTuple):
    seconds: float
    memory: float | None = None  # both in MB
    disk: float | None = None


def cost(script, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", GO_BETWEEN, sys.executable, "-c", script, *arguments]
        seconds, peak = map(float, subprocess.check_output(command, cwd=folder).split())
        disk = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
    return Cost(seconds, peak * RSS_UNIT / 1e6, disk / 1e6 or None)


def commands(settings):
    # Both sweeps are large enough to leave each run's own figures for later.
    few, more, planned, points = (9, 10, 12, 20) if settings.quick else (10, 50, 1000, 2000)
    device, widths = f"device={settings.device}", "widths=[32,64,128]"
    tiny = [device, widths, "draws=100"]

    def sweep(script, jobs):
        return cost(script, "-m", f"seed=range({jobs})", *tiny)

    cost(NNGP, *tiny)  # compiles what the others need
    short = sweep(NNGP, few)
    rows = [
        ("`import torch`", cost("import torch"), ""),
        ("`nngp --help`", cost(NNGP, "--help"), ""),
        ("`nngp`", cost(NNGP, *(tiny if settings.quick else [device])), "6 s"),
        (
            "each further tiny job of a sweep",
            Cost((sweep(NNGP, more).seconds - short.seconds) / (more - few)),
            "0.3 s",
        ),
        (f"planning a sweep of {planned:,} jobs", sweep(UNTIL_PLANNED, planned), "5 s"),
        (
            f"{points:,} inputs, three widths, 100 draws",
            cost(NNGP, "data=sphere", f"data.points={points}", *tiny),
            "15 s, 2,000 MB, 600 MB",
        ),
    ]
    headings = ["command", "seconds", "peak MB", "MB on disk", "target"]
    return table(headings, [[name, *map(figure, found), target] for name, found, target in rows])
