"""Saying beforehand that results won't fit on the disk."""

import shutil
from pathlib import Path

from torch import Tensor

from ...sampling.accumulators import Prefix, Tally
from ..experiment import Study
from ..store.folder import Folder
from .setup import Setup

_FIGURES = 2e6  # bytes: the plots, the report and the small tables
_KERNEL_ROW, _KERNEL_ROWS = 80, 16**2  # a table's bytes for an entry, and entries for a layer
_TEXT_TO_BINARY = 5  # a table is at most this many times as large as the tally behind it
_GENEROUS_ENTRY = 10 * 16  # bytes for an entry of a kernel: ten times its mean and its variance
_GENEROUS_REST = 2e7  # bytes for all else in a tally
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


def require_room(out: Path, runs: list[tuple[Setup, Folder]], is_sweep: bool) -> None:
    """Measuring a tally takes a pilot draw, so it is done only where a generous guess won't fit."""
    todo = [(setup, folder) for setup, folder in runs if folder.finished_sizes != setup.sizes]
    if todo and sum(_generous_guess(setup) for setup, _ in todo) > _free_bytes(out):
        pilots: dict[str, float] = {}
        needs = (
            _still_needed(s, folder, _measured_sizes(s, pilots), is_sweep) for s, folder in todo
        )
        require_space(out, sum(needs))


def _generous_guess(setup: Setup) -> float:
    tallies = sum(
        _GENEROUS_ENTRY * (study.net.depth + 1) * len(study.x) ** 2 + _GENEROUS_REST
        for study in setup.studies.values()
    )
    copies = setup.job.config["shards"] + 2  # also a part of a block, and arrays.npz
    return float(tallies * copies + setup.job.data.x.nbytes + _FIGURES)


def _still_needed(setup: Setup, folder: Folder, tallies: list[float], is_sweep: bool) -> float:
    job, state, tables = setup.job, 0.0, 0.0
    for study, size in zip(setup.studies.values(), tallies):
        state += size * (job.config["shards"] + 1)  # a file for each, and for a part of a block
        rows = (study.net.depth + 1) * min(len(study.x) ** 2, _KERNEL_ROWS)
        tables += min(rows * _KERNEL_ROW, _TEXT_TO_BINARY * size)
    if is_sweep:
        tables *= 2  # a sweep's tables repeat its runs'
    stored = sum(path.stat().st_size for path in folder.path.glob("state/*/*.npz"))
    arrays = sum(tallies)  # no larger than the tallies, and while sampling, room to replace those
    return max(0, state - stored) + arrays + tables + job.data.x.nbytes + _FIGURES


def _measured_sizes(setup: Setup, pilots: dict[str, float]) -> list[float]:
    """The bytes of each study's tally, from the first and narrowest of its kind in all the jobs."""
    config = setup.job.config
    measured = config["experiment"]["_target_"], config["observables"], config["draws"]

    def kind(study: Study) -> str:
        return repr((measured, study.net.depth, len(study.x)))

    for study in sorted(setup.studies.values(), key=lambda study: study.width):
        if not pilots.get(kind(study)):
            pilots[kind(study)] = _pilot_bytes(setup, study)
    return [pilots[kind(study)] for study in setup.studies.values()]


def _pilot_bytes(setup: Setup, study: Study) -> float:
    try:
        setup.experiment.prepare()
        tally = setup.sampled_tally(study, _PILOT_DRAWS, str(setup.job.compute_device))
    except (Exception, SystemExit):  # the job itself will meet this error, and report it
        return 0
    return bytes_of(tally, max(setup.draws.values()))
