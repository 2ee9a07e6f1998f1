"""From a run's stored draws to its tables, figures, summary and report."""

import platform
import time
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from ...workers import exact_arithmetic
from ..experiment import Findings
from ..job import Job
from ..observables import observable_arrays, observable_rows, plot_observables
from ..report.pages import save_plots, write_run_report
from ..store.files import as_json
from ..store.folder import ARRAYS, FIGURES, FINISHED, FORMAT, RESULTS, UNFINISHED_RUN, Folder
from ..store.ledger import SUMMARY, Writer
from ..store.results import parse_tables, read_tables, write_tables
from ..store.timings import shard_timings
from .sampling import stores


def versions() -> dict[str, str]:
    packages = ("nngp-torch", "torch", "numpy", "scipy", "hydra-core")
    return {"python": platform.python_version()} | {name: version(name) for name in packages}


def finish(job: Job, folder: Folder) -> None:
    """Analyse whatever has been drawn. The summary is written last, and marks the run as done."""
    began = time.perf_counter()
    totals = {key: store.total(job.draws) for key, store in stores(job, folder).items()}
    tallies = {key: tally for key, (tally, count) in totals.items() if count > 1}
    drawn = sum(count for _, count in totals.values())
    complete = drawn == job.draws * len(totals)
    with exact_arithmetic(keep_threads=job.experiment.large_matrices):
        findings = job.experiment.analyse(tallies) if tallies or complete else Findings({})
    if not complete:
        planned = job.draws * len(totals)
        findings.notes.insert(0, f"Unfinished: {drawn:,} of {planned:,} networks are drawn.")
    observables = {"observables": observable_rows(job.studies, tallies)}
    writer = Writer(folder.path)
    tables = parse_tables(folder.path, write_tables(writer, findings.tables | observables))
    if arrays := findings.arrays | observable_arrays(tallies):
        with writer.file(ARRAYS) as file:
            np.savez(file, **arrays)
    shards = [each for each in shard_timings(folder).values() if each]
    summary = {
        "format": FORMAT,
        "status": FINISHED if complete else UNFINISHED_RUN,
        "verdicts": [asdict(verdict) for verdict in findings.verdicts],
        "notes": findings.notes,
        "config": job.config,
        "inputs": {"shape": list(job.data.x.shape), "description": job.data.description},
        "networks_drawn": drawn,
        "versions": versions(),
        "device": ", ".join(dict.fromkeys(shard["device"] for shard in shards)),
        "timings": {
            "sampling": sum(shard["seconds"] for shard in shards),
            "analysis": time.perf_counter() - began,
        },
    }
    _publish(writer, summary, tables, job.experiment)
    writer.commit(replaces=RESULTS)
    for store in stores(job, folder).values() if complete else ():
        store.discard_unused(job.draws)


def redraw(folder: Folder, experiment: Any) -> None:
    """The figures and the report, from the stored tables alone."""
    summary, writer = folder.summary, Writer(folder.path)
    _publish(writer, summary, read_tables(folder, summary), experiment)
    for name in summary["tables"]:
        writer.ledger.adopt(f"tables/{name}.csv")  # format 1 has no checksums yet
    writer.commit(replaces=FIGURES)


def _publish(
    writer: Writer, summary: dict[str, Any], tables: dict[str, pd.DataFrame], experiment: Any
) -> None:
    began = time.perf_counter()

    def plots() -> Any:
        if tables.keys() - {"observables"}:
            yield from experiment.plot(tables)
        if "observables" in tables:
            yield from plot_observables(tables["observables"])

    figures = save_plots(writer, plots())
    summary["timings"].setdefault("plots", time.perf_counter() - began)
    summary["tables"] = list(tables)
    summary["rows"] = {name: len(table) for name, table in tables.items()}
    write_run_report(writer, summary, tables, figures)
    writer.write(SUMMARY, as_json(summary))
    finished = summary["status"] == FINISHED
    writer.ledger.finished_draws = summary["config"]["draws"] if finished else None
