"""One result for a whole sweep, read from its runs' folders."""

from collections import Counter
from typing import Any

import pandas as pd

from .comparison import comparison_plots
from .files import write_json
from .finishing import versions
from .folder import FAILED, FINISHED, FORMAT, UNFINISHED_RUN, Folder
from .report import save_plots, write_sweep_report
from .results import read_tables, write_tables


def label(values: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())


def combine(sweep: Folder, errors: dict[str, str]) -> dict[str, Any]:
    """Write the sweep's tables, figures, report and summary. `errors` adds to those on disk."""
    manifest = sweep.require_manifest()
    jobs, verdicts, summaries = [], [], []
    parts: dict[str, list[pd.DataFrame]] = {}
    for job in manifest["jobs"]:
        run, columns = sweep.run(job["run"]), {"run": job["run"], **job["values"]}
        error = job["error"] or errors.get(job["run"]) or run.failure
        status = FAILED if error else run.status
        jobs.append(job | {"status": status, "error": error, "label": label(job["values"])})
        if job["error"] or not (summary := run.summary):
            continue
        summaries.append(summary)
        verdicts += [columns | verdict for verdict in summary["verdicts"]]
        for name, table in read_tables(run).items():
            leading = pd.DataFrame(
                {k: v for k, v in columns.items() if k not in table}, table.index
            )
            parts.setdefault(name, []).append(pd.concat([leading, table], axis=1))
    tables = {name: pd.concat(frames, ignore_index=True) for name, frames in parts.items()}
    runs = [
        {"run": j["run"], **j["values"], "status": j["status"], "error": j["error"]} for j in jobs
    ]
    write_tables(sweep, tables | {"runs": runs, "verdicts": verdicts})
    swept, timings = list(manifest["jobs"][0]["values"]), Counter[str]()
    for summary in summaries:
        timings.update(summary["timings"])
    summary = {
        "format": FORMAT,
        "status": FINISHED if all(job["status"] == FINISHED for job in jobs) else UNFINISHED_RUN,
        "swept": swept,
        "jobs": jobs,
        "verdicts": verdicts,
        "config": manifest["config"],
        "versions": versions(),
        "device": ", ".join(dict.fromkeys(summary["device"] for summary in summaries)),
        "timings": dict(timings),
    }
    figures = save_plots(sweep, comparison_plots(tables, swept))
    write_sweep_report(sweep, summary, read_tables(sweep), figures)
    write_json(sweep.path / "summary.json", summary)
    return summary
