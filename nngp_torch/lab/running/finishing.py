"""From a run's stored draws to its tables, figures, summary and report."""

import platform
import time
from dataclasses import asdict
from importlib.metadata import version

import pandas as pd

from ...stats.verdicts import Verdict
from ...workers import exact_arithmetic
from ..experiment import Findings
from ..layer_names import layer_names, with_names
from ..observables import observable_arrays, observable_rows
from ..report.pages import Plotter, run_plots, save_plots, write_run_report
from ..store.arrays import write_arrays
from ..store.files import Record, as_json
from ..store.folder import ARRAYS, FIGURES, FINISHED, FORMAT, RESULTS, UNFINISHED_RUN, Folder
from ..store.ledger import SUMMARY, Writer
from ..store.results import parse_tables, read_tables, write_tables
from ..store.timings import shard_timings
from .sampling import stores
from .setup import Setup


def versions() -> dict[str, str]:
    packages = ("nngp-torch", "torch", "numpy", "scipy", "hydra-core")
    return {"python": platform.python_version()} | {name: version(name) for name in packages}


def finish(setup: Setup, folder: Folder, plots: bool = True) -> None:
    """Analyse whatever has been drawn. The summary is written last, and marks the run as done."""
    began, job = time.perf_counter(), setup.job
    totals = {key: store.total(job.draws) for key, store in stores(setup, folder).items()}
    tallies = {key: tally for key, (tally, count) in totals.items() if count > 1}
    drawn = sum(count for _, count in totals.values())
    complete = drawn == job.draws * len(totals)
    with exact_arithmetic(keep_threads=setup.experiment.large_matrices):
        findings = setup.experiment.analyse(tallies) if tallies or complete else Findings({})
    if not complete:
        planned = job.draws * len(totals)
        findings.notes.insert(0, f"Unfinished: {drawn:,} of {planned:,} networks are drawn.")
    names = layer_names(study.net for study in setup.studies.values())
    unnamed = {**findings.tables, "observables": observable_rows(setup.studies, tallies)}
    writer = Writer(folder.path)
    named = {name: with_names(table, names) for name, table in unnamed.items()}
    tables = parse_tables(folder.path, write_tables(writer, named))
    if arrays := {**findings.arrays, **observable_arrays(tallies)}:
        with writer.file(ARRAYS) as file:
            write_arrays(file, arrays)
    shards = [each for each in shard_timings(folder).values() if each]
    summary = {
        "format": FORMAT,
        "status": FINISHED if complete else UNFINISHED_RUN,
        "verdicts": [_verdict_record(verdict, names) for verdict in findings.verdicts],
        "answers": findings.answers and asdict(findings.answers),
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
    _publish(writer, summary, tables, setup.experiment.plot if plots else None)
    writer.commit(replaces=RESULTS)
    if complete:
        for store in stores(setup, folder).values():
            store.discard_unused(job.draws)


def _verdict_record(verdict: Verdict, names: dict[int, str]) -> Record:
    record = asdict(verdict)
    if names:
        record["name"] = None if verdict.layer is None else names.get(verdict.layer)
    return record


def redraw(folder: Folder, plot: Plotter) -> None:
    """The figures and the report, from the stored tables alone."""
    summary, writer = folder.require_summary(), Writer(folder.path)
    _publish(writer, summary, read_tables(folder, summary), plot)
    for name in summary["tables"]:
        writer.ledger.adopt(f"tables/{name}.csv")  # format 1 has no checksums yet
    writer.commit(replaces=FIGURES)


def _publish(
    writer: Writer, summary: Record, tables: dict[str, pd.DataFrame], plot: Plotter | None
) -> None:
    """Without `plot`, the report says that its figures wait."""
    began = time.perf_counter()
    figures = save_plots(writer, run_plots(tables, plot) if plot else ())
    summary["timings"].setdefault("plots", time.perf_counter() - began)
    summary["plots_wait"] = plot is None
    summary["tables"] = list(tables)
    summary["rows"] = {name: len(table) for name, table in tables.items()}
    write_run_report(writer, summary, tables, figures)
    writer.write(SUMMARY, as_json(summary))
    finished = summary["status"] == FINISHED
    writer.ledger.finished_draws = summary["config"]["draws"] if finished else None
