"""Checking stored results: by their checksums, or by their content where they have none."""

import csv
import html
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from .files import Damaged, Record, read_arrays
from .folder import ARRAYS, FINISHED, INPUTS, REPORT, Folder, table_file
from .identity import INPUTS_KEY
from .ledger import LEDGER

# Facts about format 1, which has no checksums.
_ROWS_IN_REPORT = re.compile(r'<summary>([^<]+) <span class="quiet">\((\d+) rows')
_CONVERGENCE = "nngp_experiments.convergence.Convergence"
_TABLES_BY_WIDTH = (
    "kernel",
    "convergence",
    "gaussianity",
    "independence",
    "histogram",
    "quantiles",
)
_KERNEL_INPUTS = 16


def found_by(checks: Iterable[Callable[[], object]]) -> list[Damaged]:
    found = []
    for check in checks:
        try:
            check()
        except Damaged as damage:
            found.append(damage)
    return found


def result_damage(folder: Folder) -> list[Damaged]:
    """In the summary, the tables and the arrays: what only a new analysis can mend."""
    try:
        summary = folder.summary
    except Damaged as damage:
        return [damage]
    if summary is None:
        return []
    checks = [partial(verify_table, folder, summary, name) for name in table_names(folder, summary)]
    ledger = folder.ledger
    if ARRAYS in ledger.files or ((folder.path / ARRAYS).exists() and not ledger.excludes(ARRAYS)):
        checks.append(partial(verify_arrays, folder, ARRAYS))
    return found_by(checks)


def verify_ledger(folder: Folder) -> None:
    if folder.ledger.damaged:
        raise Damaged(folder.path / LEDGER)


def verify_report(folder: Folder) -> None:
    ledger, path = folder.ledger, folder.path / REPORT
    if REPORT in ledger.files:
        ledger.verify(REPORT)
    elif not path.is_file():
        raise Damaged(path, "is missing")
    elif not path.read_bytes().rstrip().endswith(b"</html>"):
        raise Damaged(path, "was cut short")


def verify_arrays(folder: Folder, name: str) -> None:
    ledger, path = folder.ledger, folder.path / name
    if name in ledger.files:
        ledger.verify(name)
    elif not path.is_file():
        raise Damaged(path, "is missing")
    elif name == INPUTS and ledger.manifest:
        from ..data.dataset import Dataset  # only now: `load` needn't wait for torch

        if Dataset.load(path).digest() != folder.require_manifest()["identity"][INPUTS_KEY]:
            raise Damaged(path, "holds other inputs than the run's")
    else:
        read_arrays(path)


def table_names(folder: Folder, summary: Record) -> list[str]:
    if "tables" in summary:
        return list(summary["tables"])
    # A sweep of format 1 lists none in its summary, but its report and its runs do.
    names = {"runs", *(["verdicts"] if summary["verdicts"] else []), *_rows_in_report(folder)}
    for job in (job for job in summary["jobs"] if job["status"] == FINISHED):
        with suppress(Damaged):
            names.update((folder.run(job["run"]).summary or {}).get("tables", ()))
    if names <= {"runs", "verdicts"} and not (folder.path / REPORT).exists():
        names.update(path.stem for path in folder.path.glob("tables/*.csv"))  # copied out alone
    return sorted(names)


def verify_table(folder: Folder, summary: Record, name: str) -> None:
    ledger, file = folder.ledger, table_file(name)
    path = folder.path / file
    if file in ledger.files:
        ledger.verify(file)
        return
    if not path.is_file():
        raise Damaged(path, "is missing")
    if file in ledger.provisional:
        raise Damaged(path, "is from an analysis that was interrupted")
    try:
        text = path.read_bytes().decode()
        lines = [line for line in csv.reader(io.StringIO(text, newline="")) if line]
    except (UnicodeDecodeError, csv.Error) as error:
        raise Damaged(path) from error
    # Format 1 left a label's carriage return unquoted, which splits its line.
    ragged = "\r" not in text and any(len(line) != len(lines[0]) for line in lines)
    if not lines or ragged or not text.endswith("\n"):
        raise Damaged(path, "was cut short or changed")
    header, *rows = lines
    expected = (summary.get("rows") or _rows_in_report(folder)).get(name)
    if expected not in (None, len(rows)):
        raise Damaged(path, f"has {len(rows):,} rows of {expected:,}")
    if expected is None and _ends_early(summary, name, header, rows):
        raise Damaged(path, "was cut short or changed")


def _rows_in_report(folder: Folder) -> dict[str, int]:
    path = folder.path / REPORT
    page = path.read_text("utf-8", errors="replace") if path.is_file() else ""
    return {html.unescape(name): int(rows) for name, rows in _ROWS_IN_REPORT.findall(page)}


def _ends_early(summary: Record, name: str, header: list[str], rows: list[list[str]]) -> bool:
    """For want of a count of rows: in these tables no width has fewer than the one before."""
    config = summary["config"]
    if "jobs" in summary or summary["status"] != FINISHED:
        return False
    if config["experiment"]["_target_"] != _CONVERGENCE or name not in _TABLES_BY_WIDTH:
        return False
    if header[0] != "width":
        return True
    by_width = Counter(row[0] for row in rows)
    last_two = [by_width[str(width)] for width in config["widths"][-2:]]
    entries = min(summary["inputs"]["shape"][0], _KERNEL_INPUTS) ** 2 if name == "kernel" else 1
    return last_two[-1] < max(1, last_two[0]) or last_two[-1] % entries != 0
