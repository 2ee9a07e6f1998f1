"""From a run's stored draws to its tables, figures, summary and report."""

import platform
import time
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ..workers import exact_arithmetic
from .data.dataset import Dataset
from .drawing import stores
from .experiment import Findings
from .files import read_json, replacing, write_json
from .folder import FINISHED, FORMAT, UNFINISHED_RUN, Folder
from .job import Job
from .observables import observable_arrays, observable_rows, plot_observables
from .report import save_plots, write_run_report
from .results import read_tables, write_tables
from .user_code import CodeLoader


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
    write_tables(folder, findings.tables | observables)
    if arrays := findings.arrays | observable_arrays(tallies):
        with replacing(folder.path / "arrays.npz") as file:
            np.savez(file, **arrays)
    shards = [read_json(path) for path in sorted(folder.path.glob("state/shard-*.json"))]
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
    _publish(folder, summary, job.experiment)
    for store in stores(job, folder).values() if complete else ():
        store.discard_unused(job.draws)


def _publish(folder: Folder, summary: dict[str, Any], experiment: Any) -> None:
    began, tables = time.perf_counter(), read_tables(folder)

    def plots() -> Any:
        if tables.keys() - {"observables"}:
            yield from experiment.plot(tables)
        if "observables" in tables:
            yield from plot_observables(tables["observables"])

    figures = save_plots(folder, plots())
    summary["timings"].setdefault("plots", time.perf_counter() - began)
    summary["tables"] = list(tables)
    write_run_report(folder, summary, tables, figures)
    write_json(folder.path / "summary.json", summary)


def rebuild(folder: Folder) -> None:
    """Redraw a finished run from its tables; analyse any other from its stored draws."""
    manifest, summary = folder.require_manifest(), folder.summary
    code = CodeLoader(Path(manifest["working_folder"]))
    if folder.finished_draws and folder.has_tables:
        target = summary["config"]["experiment"]["_target_"]
        _publish(folder, summary, code.load("experiment._target_", target))
        return
    job = Job(manifest["config"], Dataset.load(folder.path / "inputs.npz"), code)
    for key, value in job.identity.items():
        if key.startswith("the code") and manifest["identity"].get(key) != value:
            raise ValueError(f"{folder.path} can't be analysed again: {key} changed")
    finish(job, folder)
