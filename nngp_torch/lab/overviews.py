"""What runs, sweeps and findings show when they are printed."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from ..display import Overview
from ..stats.verdicts import HOLDS, STATUSES
from .report.outcome import verdicts_by_run, worst_first
from .store.files import Record


def named_table(
    name: str | None, tables: Mapping[str, object], verdicts: list[Record]
) -> pd.DataFrame:
    """A copy; without a name, of the verdicts."""
    if name is not None and name not in tables:
        raise ValueError(f"name must be one of {', '.join(tables)}; got {name!r}")
    return pd.DataFrame(verdicts if name is None else tables[name], copy=True)


def _counted(verdicts: Iterable[Record]) -> str:
    counts = Counter(each["verdict"] for each in verdicts)
    return ", ".join(f"{status}: {counts[status]}" for status in STATUSES if counts[status])


def _closing(notes: Sequence[str], tables: Iterable[str]) -> list[str]:
    return [*notes, f"Tables: {', '.join(tables) or 'none'}"]


def run_overview(
    title: str, verdicts: list[Record], notes: Sequence[str], tables: Iterable[str]
) -> Overview:
    """The worst verdicts first, with the reasons of those that don't hold."""
    rows = [
        (
            row["verdict"],
            row["claim"],
            row["layers"],
            "" if row["verdict"] == HOLDS else row["reason"],
        )
        for row in worst_first(verdicts)
    ]
    title = f"{title} ({_counted(verdicts) or 'no claims'})"
    return Overview(title, ("verdict", "claim", "layers", "why"), rows, _closing(notes, tables))


def sweep_overview(title: str, summary: Record, tables: Iterable[str]) -> Overview:
    by_run = verdicts_by_run(summary)
    rows = [
        (
            job["run"],
            job["label"],
            job["status"],
            job["error"] or _counted(by_run[job["run"]]),
        )
        for job in summary["jobs"]
    ]
    return Overview(title, ("run", "overrides", "status", "verdicts"), rows, _closing([], tables))
