"""Run the commands of gallery.md, or of the sections named, and copy the figures that the page shows."""

import contextlib
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from nngp_torch.lab.cli import main

DOCS = Path(__file__).resolve().parent

for section in (DOCS / "gallery.md").read_text().split("\n## ")[1:]:
    if sys.argv[1:] and section.partition("\n")[0] not in sys.argv[1:]:
        continue
    command = re.search(r"^nngp\b(.*)$", section, re.MULTILINE)[1]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", section, re.DOTALL):
            Path(name).write_text(code)
        if main([*shlex.split(command), "out=run"]):
            raise SystemExit(f"nngp{command} failed")
        for name in re.findall(r"figures/(\w+\.png)", section):
            shutil.copy(Path("run", "plots", name), DOCS / "figures" / name)
