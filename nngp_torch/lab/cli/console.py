"""What the terminal shows."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from ...stats.verdicts import FAILS, HOLDS, NOT_RESOLVED
from ..report.outcome import condensed
from ..store.files import Record
from ..store.folder import FINISHED, REPORT, Folder

_STYLES = {HOLDS: "green", FAILS: "bold red", NOT_RESOLVED: "yellow"}
_RUNS_LISTED, _INPUTS_DESCRIBED = 40, 3
_COLUMNS_IN_A_LOG = 160


def _console(stderr: bool = False) -> Console:
    console = Console(
        markup=False, highlight=False, emoji=False, stderr=stderr, force_jupyter=False
    )
    if not console.is_terminal:
        console.width = _COLUMNS_IN_A_LOG
    return console


def _is_live(console: Console) -> bool:
    """Whether a line can be redrawn. A notebook's kernel asks for colours, but can't do that."""
    return console.is_terminal and console.file.isatty()


def say(text: str, stderr: bool = False) -> None:
    _console(stderr).print(text, soft_wrap=True)


def announce(descriptions: list[str], out: Path) -> None:
    for description in list(dict.fromkeys(descriptions))[:_INPUTS_DESCRIBED]:
        say(description)
    say(f"Writing to {out}")


@contextmanager
def progress(tasks: int) -> Iterator[Callable[[float], None]]:
    console = _console(stderr=True)
    with Progress(console=console, transient=True, disable=not _is_live(console)) as bar:
        handle = bar.add_task("Sampling", total=tasks)
        yield lambda share: bar.advance(handle, share)


@contextmanager
def waiting(message: str) -> Iterator[None]:
    console = _console(stderr=True)
    with console.status(Text(message)) if _is_live(console) else nullcontext():
        yield


def _table(*headings: str) -> Table:
    return Table(*headings, box=None, pad_edge=False)


def _show_answers(answers: Record) -> None:
    for sentence in answers["sentences"]:
        say(sentence)
    for headings, *rows in answers["tables"]:
        table = _table(*headings)
        for row in rows:
            table.add_row(*row)
        _console().print("", table)
    say(f"{answers['legend']}\n")


def show_run(folder: Folder) -> None:
    summary, table = folder.require_summary(), _table("Claim", "Layers", "Verdict", "Why")
    if answers := summary.get("answers"):
        _show_answers(answers)
    table.columns[2].no_wrap = True
    for row in condensed(summary["verdicts"]):
        status = Text(row["verdict"], _STYLES.get(row["verdict"], ""))
        table.add_row(row["claim"], row["layers"], status, row["reason"])
    if table.rows:
        _console().print(table)
    for note in summary["notes"]:
        say(note)
    say(f"Report: {folder.path / REPORT}")


def show_sweep(folder: Folder, summary: Record) -> None:
    """A line for each run, and every failure."""
    counts = Counter((verdict["run"], verdict["verdict"]) for verdict in summary["verdicts"])
    table, jobs = _table("Run", "Overrides", "Status", *_STYLES), summary["jobs"]
    for job in jobs[:_RUNS_LISTED]:
        tallies = (str(counts[job["run"], status] or "") for status in _STYLES)
        stopped = job["found"].get("stopped")
        status = f"{job['status']}: {stopped}" if stopped else job["status"]
        table.add_row(job["run"], job["label"], status, *tallies)
    _console().print(table)
    say(f"{sum(job['status'] == FINISHED for job in jobs)} of {len(jobs)} runs finished.")
    for job in (job for job in jobs if job["error"]):
        say(f"nngp: run {job['run']} ({job['label']}) failed: {job['error']}", stderr=True)
    say(f"Report: {folder.path / REPORT}")
