"""Whether a job may write to a folder: one that is empty, or that holds the same job's results."""

import os
from pathlib import Path

from ..config.schema import AUTO
from .files import Record, is_locked, is_temporary
from .folder import ELSEWHERE, OWNER_LOCK, WORK_LOCK, Folder
from .identity import Identity
from .ledger import LEDGER, MANIFEST
from .progress import Progress


def _require_ours(folder: Folder) -> None:
    """Ours, or empty but for what a command leaves when it is killed at its very start."""
    if folder.path.exists() and not folder.path.is_dir():
        raise ValueError(f"out: {folder.path} is a file; {ELSEWHERE}")
    if folder.manifest is None and folder.path.exists():
        if (folder.path / MANIFEST).exists():
            folder.require_manifest()
        others = sorted(path.name for path in folder.path.iterdir() if not _is_start(folder, path))
        if others:
            raise ValueError(
                f"out: {folder.path} is not empty and has no {MANIFEST}: it has a {others[0]} "
                f"that no run wrote; {ELSEWHERE}"
            )
    if is_locked(folder.path / WORK_LOCK):
        raise folder.in_use()


def _is_start(folder: Folder, path: Path) -> bool:
    if path.name == OWNER_LOCK:
        return path.is_file() and path.stat().st_size == 0
    return is_temporary(path) or (path.name == LEDGER and not folder.ledger.damaged)


def require_same_run(folder: Folder, identity: Identity | None, sizes: Record) -> None:
    """Refuse to mix this folder's results with those of anything but the same job."""
    if not os.path.lexists(folder.path):
        return
    _require_ours(folder)
    if not folder.has_results:
        return
    if folder.is_sweep or identity is None:
        raise ValueError(f"out: {folder.path} holds the results of another job; {ELSEWHERE}")
    if difference := identity.difference(folder.require_manifest()["identity"]):
        raise ValueError(f"out: {folder.path} holds results, but {difference}; {ELSEWHERE}")
    _require_no_less(folder, sizes)


def _require_no_less(folder: Folder, sizes: Record) -> None:
    """A result is never replaced by one of fewer widths or draws."""
    held, progress = folder.finished_sizes or folder.sizes, folder.progress or Progress()
    is_fixed = sizes["draws"] != AUTO
    widths = sorted({*held["widths"], *(progress.added_widths if is_fixed else ())})
    if not set(widths) <= set(sizes["widths"]):
        listed = str(widths).replace(" ", "")
        raise ValueError(
            f"out: {folder.path} was run with widths={listed}, which can only be added to; "
            + ELSEWHERE
        )
    least = max([0 if held["draws"] == AUTO else held["draws"], *progress.judged.values()])
    if is_fixed and sizes["draws"] < least:
        raise ValueError(
            f"out: {folder.path} was run with draws={least}, which can only be raised; " + ELSEWHERE
        )


def require_same_sweep(folder: Folder, jobs: list[Record]) -> None:
    _require_ours(folder)
    if not folder.has_results:
        return
    stored = folder.require_manifest().get("jobs", [])
    # A job that had a bad value may be corrected.
    has_changed = any(a["values"] != b["values"] and not a["error"] for a, b in zip(stored, jobs))
    if len(stored) != len(jobs) or has_changed:
        raise ValueError(f"out: {folder.path} holds the results of other jobs; {ELSEWHERE}")
