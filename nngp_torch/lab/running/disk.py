"""Saying beforehand that results won't fit on the disk."""

import shutil
from functools import reduce
from pathlib import Path

from torch import Tensor

from ...sampling.accumulators import Prefix, Tally
from ..experiment import Study
from ..job import Job
from ..store.folder import Folder

_FIGURES = 2e6  # bytes: the plots, the report and the small tables
_KERNEL_ROW, _KERNEL_ROWS = 80, 16**2  # a table's bytes for an entry, and entries for a layer
_PILOT_DRAWS = 2


def _free_bytes(path: Path) -> int:
    path = path.resolve()
    return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free


def require_space(path: Path, needed: float) -> None:
    if needed > (free := _free_bytes(path)):
        raise ValueError(
            f"out: the results need about {needed / 1e6:,.0f} MB of disk space and {path} has "
            f"{free / 1e6:,.0f} MB free; make room, choose another out=, or reduce data.points, "
            "network.depth, the widths or shards"
        )


def bytes_of(tally: Tally, draws: int = 0) -> float:
    """As it is stored; with `draws`, once its raw values have grown to that many."""
    total = 0.0
    for part in tally.values():
        size = sum(each.nbytes for each in vars(part).values() if isinstance(each, Tensor))
        grows = isinstance(part, Prefix) and len(part.values) and draws
        total += size * min(part.limit, draws) / len(part.values) if grows else size
    return total


def require_room(out: Path, jobs: list[tuple[Job, Folder]], is_sweep: bool) -> None:
    """Measuring a tally takes a pilot draw, so it is done only where a generous guess won't fit."""
    todo = [(job, folder) for job, folder in jobs if folder.finished_draws != job.draws]
    if todo and sum(_generous_guess(job) for job, _ in todo) > _free_bytes(out):
        require_space(out, sum(_still_needed(job, folder, is_sweep) for job, folder in todo))


def _generous_guess(job: Job) -> float:
    """For each stored copy, ten times the moments of every layer's kernel and plenty besides."""
    tallies = sum(160 * (s.net.depth + 1) * len(s.x) ** 2 + 2e7 for s in job.studies.values())
    return float(tallies * (job.config["shards"] + 2) + job.data.x.nbytes + _FIGURES)


def _still_needed(job: Job, folder: Folder, is_sweep: bool) -> float:
    tallies = _measured_sizes(job)
    state = 0.0
    for study, size in zip(job.studies.values(), tallies):
        # One file for each shard, and one for the draws beyond the last whole block.
        block = job.draws if study.proposal else _block_size(job, study)
        state += size * (min(job.config["shards"], job.draws // block) + (job.draws % block > 0))
    stored = sum(path.stat().st_size for path in folder.path.glob("state/*/*.npz"))
    arrays = sum(tallies)  # no larger than the tallies, and while drawing, room to replace those
    rows = [(s.net.depth + 1) * min(len(s.x) ** 2, _KERNEL_ROWS) for s in job.studies.values()]
    tables = sum(min(n * _KERNEL_ROW, 5 * size) for n, size in zip(rows, tallies))
    tables *= 2 if is_sweep else 1  # a sweep's tables repeat its runs'
    return max(0, state - stored) + arrays + tables + job.data.x.nbytes + _FIGURES


def _block_size(job: Job, study: Study) -> int:
    try:
        return job.ensemble(study, "cpu").block_size
    except ValueError:  # too large for this machine, which only submits it
        return 1


def _measured_sizes(job: Job) -> list[float]:
    """The bytes of each study's tally, from the narrowest study of each depth and number of inputs."""
    by_shape: dict[tuple[int, int], float] = {}
    for study in sorted(job.studies.values(), key=lambda study: study.width):
        shape = study.net.depth, len(study.x)
        if shape not in by_shape:
            by_shape[shape] = _pilot_bytes(job, study)
    return [by_shape[study.net.depth, len(study.x)] for study in job.studies.values()]


def _pilot_bytes(job: Job, study: Study) -> float:
    parts: list[Tally] = []
    try:
        job.experiment.prepare()
        ensemble = job.ensemble(study, str(job.compute_device))
        ensemble.keep(job.experiment.neurons)
        ensemble.run(job.measure, parts.append, _PILOT_DRAWS)
    except (Exception, SystemExit):  # the job itself will meet this error, and report it
        return 0
    return bytes_of(reduce(Tally.merged, parts), job.draws)
