"""Naming a folder's damaged files, and rebuilding them from what is left."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..config.building import build_job
from ..config.schema import SIZE_KEYS
from ..config.user_code import CodeLoader
from ..data.dataset import Dataset
from ..report.outcome import one_line
from ..report.pages import plotter_of
from ..store.checkpoints import DRAW_AGAIN, Store
from ..store.damage import (
    found_by,
    result_damage,
    table_names,
    verify_arrays,
    verify_ledger,
    verify_report,
)
from ..store.files import Damaged, as_json, is_temporary, notice, set_aside
from ..store.folder import INPUTS, REPORT, RESULTS, Folder, table_file
from ..store.identity import INPUTS_KEY
from ..store.ledger import MANIFEST, Writer
from ..store.timings import shard_timings
from .finishing import finish, redraw
from .sampling import stores
from .setup import Setup

_HYDRA_FILES = (".hydra/", "multirun.yaml")


@dataclass
class Damage:
    """By what it takes to mend it."""

    draws: list[Damaged] = field(default_factory=list)  # sampling
    results: list[Damaged] = field(default_factory=list)  # an analysis
    others: list[Damaged] = field(default_factory=list)  # neither
    timings: list[Damaged] = field(default_factory=list)  # nothing can, and no result needs them


def _stores_on_disk(folder: Folder) -> list[Store]:
    stamp = folder.require_manifest().get("stamp")
    return [Store(path, stamp) for path in folder.path.glob("state/*") if path.name.isdecimal()]


def _find_damage(folder: Folder) -> Damage:
    if folder.manifest is None:
        return Damage()
    ledger = folder.ledger
    recorded = [
        name
        for name in ledger.files
        if name.startswith("plots/") or not name.startswith((*RESULTS, INPUTS))
    ]
    others = [partial(verify_ledger, folder), *(partial(ledger.verify, n) for n in recorded)]
    if REPORT in ledger.files or (folder.finished_sizes and not ledger.excludes(REPORT)):
        others.append(partial(verify_report, folder))
    if not folder.is_sweep:
        others.append(partial(verify_arrays, folder, INPUTS))
    loads = (partial(s.load, each) for s in _stores_on_disk(folder) for each in s.segments())
    return Damage(
        draws=found_by(loads),
        results=result_damage(folder),
        others=found_by(others),
        timings=[Damaged(path) for path, read in shard_timings(folder).items() if not read],
    )


def _name_strays(folder: Folder, damage: Damage) -> None:
    """Files among the draws and the tables that a user might expect to be read."""
    if folder.manifest is None or damage.results:
        return
    summary, on_disk = folder.summary, _stores_on_disk(folder)
    names = table_names(folder, summary) if summary else []
    ours = {
        *(folder.path / table_file(name) for name in names),
        *(folder.path / name for name in folder.ledger.provisional),
        *(store.path / segment.name for store in on_disk for segment in store.segments()),
        *shard_timings(folder),
    }
    found = [*folder.path.glob("state/**/*"), *folder.path.glob("tables/*.csv")]
    for path in sorted(set(found) - ours):
        if path.is_file() and not is_temporary(path):
            notice(f"{path} is no part of the results, and is left alone; move it to silence this")


def announce_damage(folder: Folder) -> Damage:
    """For a command that is about to write the folder again."""
    damage = _find_damage(folder)
    for each in damage.draws:
        notice(each.with_fix("setting it aside, and drawing those networks again"))
    for each in (*damage.results, *damage.others):
        notice(each.with_fix("rebuilding it"))
    _name_strays(folder, damage)
    return damage


def set_aside_state(folder: Folder, damage: Damage) -> None:
    for each in damage.draws:
        set_aside(folder.path, each.path)
    _set_aside_timings(folder, damage)


def _set_aside_timings(folder: Folder, damage: Damage) -> None:
    for each in damage.timings:
        notice(each.with_fix("setting it aside, since it holds only timings"))
        set_aside(folder.path, each.path)


def _restore_manifest(folder: Folder) -> None:
    writer = Writer(folder.path)
    if not writer.ledger.wrote(MANIFEST):
        writer.write(MANIFEST, as_json(folder.manifest))
        writer.commit()


def _name_rebuilt(folder: Folder, damage: Damage) -> None:
    for each in (*damage.results, *damage.others):
        needs_hydra = each.path.relative_to(folder.path).as_posix().startswith(_HYDRA_FILES)
        notice(each.with_fix("repeat the command to restore it" if needs_hydra else "rebuilt it"))


def restore_sweep(sweep: Folder) -> None:
    """Its other files are all written again when its runs are combined."""
    damage = _find_damage(sweep)
    _name_strays(sweep, damage)
    _restore_manifest(sweep)
    _name_rebuilt(sweep, damage)


def rebuild(folder: Folder) -> None:
    """Redraw a finished run from its tables; analyse any other from its stored draws.

    It draws no networks, and raises `Damaged` for what can't be mended without.
    """
    manifest, damage = folder.require_manifest(), _find_damage(folder)
    code = CodeLoader(Path(manifest["working_folder"]))
    _name_strays(folder, damage)
    _set_aside_timings(folder, damage)
    _restore_manifest(folder)
    if folder.finished_sizes and not damage.results:
        redraw(folder, plotter_of(folder.require_summary()["config"], code))
        _restore_inputs(folder, damage)
    elif not damage.draws:
        _restore_inputs(folder, damage)
        finish(_setup_to_analyse(folder, damage, code), folder)
    if damage.draws:
        raise damage.draws[0]
    _name_rebuilt(folder, damage)


def _restore_inputs(folder: Folder, damage: Damage) -> None:
    """From their source, if that still gives the same numbers."""
    lost = next((each for each in damage.others if each.path == folder.path / INPUTS), None)
    if lost is None:
        return
    manifest, fix = folder.require_manifest(), "restore it from a copy, since"
    try:
        data = build_job(manifest["config"], CodeLoader(Path(manifest["working_folder"]))).data
    except Exception as error:
        raise lost.with_fix(f"{fix} its source can't be read ({one_line(error)})") from error
    if data.digest() != manifest["identity"][INPUTS_KEY]:
        raise lost.with_fix(f"{fix} its source has changed")
    writer = Writer(folder.path)
    with writer.file(INPUTS) as file:
        data.save(file)
    writer.commit()


def _setup_to_analyse(folder: Folder, damage: Damage, code: CodeLoader) -> Setup:
    """A finished result is never replaced by the analysis of fewer draws."""
    manifest, finished = folder.require_manifest(), folder.finished_sizes
    data = Dataset.load(folder.path / INPUTS)
    setup = Setup.of(manifest["config"], data, code)
    if source := setup.identity.changed_source(manifest["identity"]):
        raise ValueError(f"{folder.path} can't be analysed again: {source} changed")

    def has_all(setup: Setup) -> bool:
        setup, progress = setup.in_folder(folder), folder.progress
        draws = setup.draws_from(progress.judged) if progress and setup.is_auto else setup.draws
        by_key = stores(setup, folder).items()
        return all(store.most_draws(setup.draws[key]) >= draws[key] for key, store in by_key)

    if not finished or has_all(setup):
        return setup
    others = {key: value for key, value in setup.job.config.items() if key not in SIZE_KEYS}
    earlier = Setup.of(others | finished, data, code)
    if not earlier.is_auto and has_all(earlier):  # more draws or widths were begun, and abandoned
        return earlier
    raise damage.results[0].with_fix(f"some draws are gone too, so {DRAW_AGAIN}")
