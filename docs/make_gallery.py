"""Run each command of gallery.md, and copy the figures that the page shows."""

import re
import shlex
import shutil
import tempfile
from pathlib import Path

from nngp_torch.lab.cli import main

DOCS = Path(__file__).parent

for section in (DOCS / "gallery.md").read_text().split("\n## ")[1:]:
    command = re.search(r"^nngp\b(.*)$", section, re.MULTILINE)[1]
    with tempfile.TemporaryDirectory() as folder:
        if main([*shlex.split(command), f"out={folder}"]):
            raise SystemExit(f"nngp{command} failed")
        for name in re.findall(r"figures/(\w+\.png)", section):
            shutil.copy(Path(folder, "plots", name), DOCS / "figures" / name)
