"""From a run's stored draws to its tables, figures, summary and report."""

import platform
import time
from dataclasses import asdict
from importlib.metadata import version

import pandas as pd

from ...stats.verdicts import Verdict
from ..config.schema import CRITICAL, sizes_of
from ..experiment import Findings
from ..layer_names import layer_names, with_names
from ..observables import observable_arrays, observable_rows
from ..report.pages import Plotter, run_plots, save_plots, write_run_report
from ..store.arrays import write_arrays
from ..store.files import Record, as_json
from ..store.folder import (
    ARRAYS,
    FIGURES,
    FINISHED,
    FORMAT,
    RESULTS,
    UNFINISHED_RUN,
    Folder,
    table_file,
)
from ..store.ledger import SUMMARY, Writer
from ..store.results import parse_tables, read_tables, write_tables
from ..store.timings import shard_timings
from .resolving import why_it_stopped
from .sampling import stores
from .setup import Setup


def versions() -> dict[str, str]:
    packages = ("nngp-torch", "torch", "numpy", "scipy", "hydra-core")
    return {"python": platform.python_version()} | {name: version(name) for name in packages}


def finish(
    setup: Setup, folder: Folder, plots: bool = True, findings: Findings | None = None
) -> None:
    """Analyse whatever has been drawn, unless these are its `findings`.

    The summary is written last, and marks the run as done.
    """
    began, job = time.perf_counter(), setup.job
    setup, progress = setup.in_folder(folder), folder.progress if setup.is_auto else None
    by_key, planned = stores(setup, folder), sum(setup.draws.values())
    if progress:
        setup = setup.with_draws({k: s.most_draws(setup.draws[k]) for k, s in by_key.items()})
    totals = {key: store.total(setup.draws[key]) for key, store in by_key.items()}
    tallies = {key: tally for key, (tally, count) in totals.items() if count > 1}
    drawn = sum(count for _, count in totals.values())
    complete = drawn == planned and (progress is None or progress.stopped is not None)
    if findings is None:
        look = progress.look_at(setup.draws_by_name) if progress else None
        findings = setup.analyse(tallies, look) if tallies or complete else Findings({})
    if CRITICAL in job.config:
        note = f"network.weight_var=critical is {job.config[CRITICAL]:.6g}, at which χ₁ = 1."
        findings.notes.insert(0, note)
    if complete and progress:
        findings.notes.insert(0, why_it_stopped(setup, progress, findings.verdicts))
    if not complete:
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
        "widths": list(setup.draws_by_width),
        "draws": list(setup.draws_by_width.values()),
        "stopped": progress.stopped if progress else None,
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
        for key, store in by_key.items():
            store.discard_unused(setup.draws[key])


def _verdict_record(verdict: Verdict, names: dict[int, str]) -> Record:
    record = verdict.record
    if names:
        record["name"] = None if verdict.layer is None else names.get(verdict.layer)
    return record


def redraw(folder: Folder, plot: Plotter) -> None:
    """The figures and the report, from the stored tables alone."""
    summary, writer = folder.require_summary(), Writer(folder.path)
    _publish(writer, summary, read_tables(folder, summary), plot)
    for name in summary["tables"]:
        writer.ledger.adopt(table_file(name))  # format 1 has no checksums yet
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
    writer.ledger.finished = sizes_of(summary["config"]) if finished else None
