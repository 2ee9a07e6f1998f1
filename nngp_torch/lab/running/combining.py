"""One result for a whole sweep, read from its runs' folders."""

from collections import Counter
from contextlib import suppress

import pandas as pd

from ..config.schema import CRITICAL
from ..report.comparison import comparison_plots
from ..report.pages import save_plots, write_sweep_report
from ..report.subject import shared_random_numbers
from ..store.files import Damaged, Record, as_json
from ..store.folder import FAILED, FINISHED, FORMAT, RESULTS, UNFINISHED_RUN, Folder
from ..store.ledger import SUMMARY, Writer
from ..store.membership import require_job
from ..store.results import parse_tables, read_tables, write_tables
from .finishing import versions


def label(values: Record) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())


def combine(sweep: Folder, errors: dict[str, str]) -> Record:
    """Write the sweep's tables, figures, report and summary. `errors` adds to those on disk."""
    manifest = sweep.require_manifest()
    jobs, verdicts, summaries = [], [], []
    parts: dict[str, list[pd.DataFrame]] = {}
    for job in manifest["jobs"]:
        run, columns = sweep.run(job["run"]), {"run": job["run"], **job["values"]}
        error, summary = job["error"], None
        if not error:
            error = errors.get(job["run"]) or run.failure
            try:
                require_job(run, job, manifest)
                summary = run.summary
                own_tables = read_tables(run, summary) if summary else {}
            except Damaged as damage:
                error, summary = error or str(damage), None
        status = FAILED if error else run.status
        found = _found_by_the_run(summary) if summary else {}
        name = label(job["values"])
        if "critical_weight_var" in found:
            name += f" (critical: {found['critical_weight_var']:.6g})"
        jobs.append(job | {"status": status, "error": error, "label": name, "found": found})
        if not summary:
            continue
        summaries.append(summary)
        verdicts += [columns | verdict for verdict in summary["verdicts"]]
        for name, table in own_tables.items():
            leading = pd.DataFrame(
                {k: v for k, v in columns.items() if k not in table}, table.index
            )
            parts.setdefault(name, []).append(pd.concat([leading, table], axis=1))
    tables = {name: pd.concat(frames, ignore_index=True) for name, frames in parts.items()}
    runs = [
        {"run": j["run"], **j["values"], **j["found"], "status": j["status"], "error": j["error"]}
        for j in jobs
    ]
    writer = Writer(sweep.path)
    # The earlier tables may be the last copy of a run that has since been lost.
    writer.keep_earlier = bool(_finished_before(sweep) - _finished(jobs))
    names = write_tables(writer, tables | {"runs": runs, "verdicts": verdicts})
    stored = parse_tables(sweep.path, names)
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
        "tables": names,
        "rows": {name: len(table) for name, table in stored.items()},
    }
    sharing = shared_random_numbers([each["config"] for each in summaries])
    figures = save_plots(writer, comparison_plots(tables, swept, sharing))
    write_sweep_report(writer, summary, stored, figures, summaries)
    writer.write(SUMMARY, as_json(summary))
    writer.commit(replaces=RESULTS)
    return summary


def _found_by_the_run(summary: Record) -> Record:
    """What became of weight_var=critical and of draws=auto, where they were used."""
    found = {
        "critical_weight_var": summary["config"].get(CRITICAL),
        "stopped": summary.get("stopped"),
    }
    return {name: value for name, value in found.items() if value is not None}


def _finished(jobs: list[Record]) -> set[str]:
    return {job["run"] for job in jobs if job["status"] == FINISHED}


def _finished_before(sweep: Folder) -> set[str]:
    with suppress(Damaged):
        return _finished((sweep.summary or {}).get("jobs", []))
    return set()
