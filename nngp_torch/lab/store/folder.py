"""A run's or a sweep's folder: what is in it, and the locks on it."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..config.schema import FREE_KEYS, flatten, sizes_of
from .files import (
    Damaged,
    Record,
    as_json,
    is_locked,
    is_temporary,
    lock,
    read_record,
    write_json,
)
from .ledger import MANIFEST, SUMMARY, Ledger, Writer, read_manifest
from .progress import Progress

FORMAT = 2
FINISHED, UNFINISHED_RUN, FAILED = "finished", "unfinished", "failed"
INPUTS, ARRAYS, REPORT = "inputs.npz", "arrays.npz", "report.html"
FIGURES = ("plots/", REPORT)
RESULTS = ("tables/", ARRAYS, SUMMARY, *FIGURES)
OWNER_LOCK, WORK_LOCK = ".lock", ".work.lock"
ELSEWHERE = "choose another out="
_FAILURE = "failure.json"


@dataclass(frozen=True)
class Folder:
    """`manifest.json` is written first, and says what the folder is for; `summary.json` last."""

    path: Path

    def _require_known_format(self, name: str) -> None:
        content = read_record(self.path / name, format=int, config=dict)
        if content and content["format"] > FORMAT:
            raise ValueError(
                f"{self.path} has format {content['format']}, and this release reads up to "
                f"{FORMAT}; upgrade nngp-torch"
            )

    @property
    def ledger(self) -> Ledger:
        return Ledger.read(self.path)

    @property
    def manifest(self) -> Record | None:
        """The ledger's spare copy stands in for one that is damaged."""
        self._require_known_format(MANIFEST)
        ledger = self.ledger
        return read_manifest(self.path) if ledger.wrote(MANIFEST) else ledger.manifest

    @property
    def summary(self) -> Record | None:
        """None before the first analysis. Raises `Damaged`."""
        self._require_known_format(SUMMARY)
        ledger, path = self.ledger, self.path / SUMMARY
        if SUMMARY in ledger.files:
            ledger.verify(SUMMARY)
        elif not path.exists() or ledger.excludes(SUMMARY):
            return None
        summary = read_record(path, format=int, status=str, config=dict, verdicts=list)
        if summary is None:
            raise Damaged(path)
        if SUMMARY not in ledger.files and not _of_one_job(summary, ledger.manifest or summary):
            raise Damaged(path, f"and the {MANIFEST} beside it are of different jobs")
        return summary

    def require_manifest(self) -> Record:
        if manifest := self.manifest:
            return dict(manifest)
        if (self.path / MANIFEST).exists():
            fix = f"restore it from a copy, or {ELSEWHERE}"
            raise Damaged(self.path / MANIFEST, "is damaged, or another program's", fix)
        raise ValueError(f"{self.path} holds no run or sweep: it has no {MANIFEST}")

    def require_summary(self) -> Record:
        if summary := self.summary:
            return summary
        self.require_manifest()
        raise ValueError(
            f"{self.path} has no tables yet; nngp-report builds them from the draws so far"
        )

    @property
    def is_sweep(self) -> bool:
        return "jobs" in (self.manifest or ())

    def run(self, name: str) -> "Folder":
        return Folder(self.path / name)

    @property
    def has_results(self) -> bool:
        ledger = self.ledger
        if self.is_sweep:
            runs = (self.run(job["run"]) for job in self.require_manifest()["jobs"])
            return any(run.has_results for run in runs) or self._combined_results()
        tables = (f"tables/{path.name}" for path in self.path.glob("tables/*.csv"))
        return any(self.path.glob("state/*/*.npz")) or not all(map(ledger.excludes, tables))

    def _combined_results(self) -> bool:
        """A sweep's own tables count even after its runs' folders are deleted."""
        with suppress(Damaged):
            return any(job["status"] == FINISHED for job in (self.summary or {}).get("jobs", ()))
        return True

    @property
    def _failure(self) -> Record | None:
        record = read_record(self.path / _FAILURE, error=str, traceback=str)
        return record if record and len(record) == 2 else None

    @property
    def failure(self) -> str | None:
        return (self._failure or {}).get("error")

    @property
    def finished_sizes(self) -> Record | None:
        """Of the last run that finished here. A later one may have asked for more, and stopped."""
        try:
            summary = self.summary
        except Damaged:
            return self.ledger.finished
        return sizes_of(summary["config"]) if summary and summary["status"] == FINISHED else None

    @property
    def status(self) -> str:
        if self.finished_sizes and self.finished_sizes == self.sizes:
            return FINISHED
        return FAILED if self.failure else UNFINISHED_RUN

    @property
    def sizes(self) -> Record:
        return sizes_of(self.require_manifest()["config"])

    @property
    def progress(self) -> Progress | None:
        """None unless `draws` is auto."""
        stored = self.require_manifest().get("progress")
        return Progress(**stored) if stored else None

    def amend_manifest(self, changes: Record) -> None:
        writer = Writer(self.path)
        writer.ledger.manifest = self.require_manifest() | changes
        writer.write(MANIFEST, as_json(writer.ledger.manifest))
        writer.commit()

    def record_failure(self, error: str, trace: str) -> None:
        path = self.path / _FAILURE
        if self._failure or not os.path.lexists(path):  # otherwise it is a user's
            write_json(path, {"error": error, "traceback": trace})

    @contextmanager
    def beginning(self, manifest: Record, hydra_files: dict[str, str]) -> Iterator[Writer]:
        """Write the manifest and Hydra's files, and whatever the caller adds."""
        continues = self.has_results
        if "identity" in manifest:
            # Stored draws carry this stamp. It outlasts keys that later releases add to configs.
            fresh = hashlib.sha256(as_json(manifest["identity"])).hexdigest()
            manifest = manifest | {
                "stamp": self.require_manifest().get("stamp") if continues else fresh
            }
        writer = Writer(self.path)
        writer.ledger.manifest = {"format": FORMAT, **manifest}
        if not continues:
            writer.ledger.retire(*RESULTS)
            writer.ledger.finished = None
        writer.write(MANIFEST, as_json(writer.ledger.manifest))
        for name, text in hydra_files.items():
            writer.write(name, text.encode())
        yield writer
        writer.commit(replaces=(".hydra/", "multirun.yaml", INPUTS))
        for pattern in ("*", "tables/*", "plots/*", ".hydra/*", "state/*", "state/*/*"):
            for leftover in filter(is_temporary, list(self.path.glob(pattern))):
                leftover.unlink()
        if self._failure:
            (self.path / _FAILURE).unlink()

    def in_use(self) -> ValueError:
        return ValueError(f"out: {self.path} is in use by another process; wait, or {ELSEWHERE}")

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Held by the command that runs or rebuilds this folder."""
        parent = Folder(self.path.resolve().parent)
        if "jobs" in (read_manifest(parent.path) or ()) and is_locked(parent.path / OWNER_LOCK):
            raise self.in_use()
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(lock(self.path / OWNER_LOCK))
            except BlockingIOError:
                raise self.in_use() from None
            yield

    @contextmanager
    def worked_on(self) -> Iterator[None]:
        """Held by each worker, which on a cluster can outlive the command that launched it."""
        with lock(self.path / WORK_LOCK, shared=True, wait=True):
            yield

    def wait_for_workers(self) -> None:
        with lock(self.path / WORK_LOCK, wait=True):
            pass


def table_file(name: str) -> str:
    """Its path within a folder."""
    return f"tables/{name}.csv"


def reference_width(manifest: Record) -> int:
    """The widest with which the run began."""
    return int(manifest.get("reference_width") or manifest["config"]["widths"][-1])


def _of_one_job(summary: Record, manifest: Record) -> bool:
    """Compares the keys that both have, since a later release may add some."""
    if ("jobs" in summary) != ("jobs" in manifest):
        return False
    ours, theirs = (dict(flatten(each["config"])) for each in (summary, manifest))
    return all(ours[key] == theirs[key] for key in ours.keys() & theirs.keys() - set(FREE_KEYS))
