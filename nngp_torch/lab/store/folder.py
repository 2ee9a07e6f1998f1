"""A run's or a sweep's folder: what is in it, and who may write there."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..config.schema import AUTO, FREE_KEYS, flatten, sizes_of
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
from .identity import Identity
from .ledger import LEDGER, MANIFEST, SUMMARY, Ledger, Writer, read_manifest
from .progress import Progress

FORMAT = 2
FINISHED, UNFINISHED_RUN, FAILED = "finished", "unfinished", "failed"
INPUTS, ARRAYS, REPORT = "inputs.npz", "arrays.npz", "report.html"
FIGURES = ("plots/", REPORT)
RESULTS = ("tables/", ARRAYS, SUMMARY, *FIGURES)
_ELSEWHERE = "choose another out="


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
            fix = f"restore it from a copy, or {_ELSEWHERE}"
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
        record = read_record(self.path / "failure.json", error=str, traceback=str)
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
        path = self.path / "failure.json"
        if self._failure or not os.path.lexists(path):  # otherwise it is a user's
            write_json(path, {"error": error, "traceback": trace})

    def _require_ours(self) -> None:
        """Ours, or empty but for what a command leaves when it is killed at its very start."""
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"out: {self.path} is a file; {_ELSEWHERE}")
        if self.manifest is None and self.path.exists():
            if (self.path / MANIFEST).exists():
                self.require_manifest()
            others = sorted(path.name for path in self.path.iterdir() if not self._is_start(path))
            if others:
                raise ValueError(
                    f"out: {self.path} is not empty and has no {MANIFEST}: it has a {others[0]} "
                    f"that no run wrote; {_ELSEWHERE}"
                )
        if is_locked(self.path / ".work.lock"):
            raise self._in_use()

    def _is_start(self, path: Path) -> bool:
        if path.name == ".lock":
            return path.is_file() and path.stat().st_size == 0
        return is_temporary(path) or (path.name == LEDGER and not self.ledger.damaged)

    def require_same_run(self, identity: Identity | None, sizes: Record) -> None:
        """Refuse to mix this folder's results with those of anything but the same job."""
        if not os.path.lexists(self.path):
            return
        self._require_ours()
        if not self.has_results:
            return
        if self.is_sweep or identity is None:
            raise ValueError(f"out: {self.path} holds the results of another job; {_ELSEWHERE}")
        if difference := identity.difference(self.require_manifest()["identity"]):
            raise ValueError(f"out: {self.path} holds results, but {difference}; {_ELSEWHERE}")
        self._require_no_less(sizes)

    def _require_no_less(self, sizes: Record) -> None:
        """A result is never replaced by one of fewer widths or draws."""
        held, progress = self.finished_sizes or self.sizes, self.progress or Progress()
        is_fixed = sizes["draws"] != AUTO
        widths = sorted({*held["widths"], *(progress.added_widths if is_fixed else ())})
        if not set(widths) <= set(sizes["widths"]):
            listed = str(widths).replace(" ", "")
            raise ValueError(
                f"out: {self.path} was run with widths={listed}, which can only be added to; "
                + _ELSEWHERE
            )
        least = max([0 if held["draws"] == AUTO else held["draws"], *progress.judged.values()])
        if is_fixed and sizes["draws"] < least:
            raise ValueError(
                f"out: {self.path} was run with draws={least}, which can only be raised; "
                + _ELSEWHERE
            )

    def require_same_sweep(self, jobs: list[Record]) -> None:
        self._require_ours()
        if not self.has_results:
            return
        stored = self.require_manifest().get(
            "jobs", []
        )  # a job that had a bad value may be corrected
        if len(stored) != len(jobs) or any(
            a["values"] != b["values"] and not a["error"] for a, b in zip(stored, jobs)
        ):
            raise ValueError(f"out: {self.path} holds the results of other jobs; {_ELSEWHERE}")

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
            (self.path / "failure.json").unlink()

    def _in_use(self) -> ValueError:
        return ValueError(f"out: {self.path} is in use by another process; wait, or {_ELSEWHERE}")

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Held by the command that runs or rebuilds this folder."""
        parent = Folder(self.path.resolve().parent)
        if "jobs" in (read_manifest(parent.path) or ()) and is_locked(parent.path / ".lock"):
            raise self._in_use()
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(lock(self.path / ".lock"))
            except BlockingIOError:
                raise self._in_use() from None
            yield

    @contextmanager
    def worked_on(self) -> Iterator[None]:
        """Held by each worker, which on a cluster can outlive the command that launched it."""
        with lock(self.path / ".work.lock", shared=True, wait=True):
            yield

    def wait_for_workers(self) -> None:
        with lock(self.path / ".work.lock", wait=True):
            pass


def reference_width(manifest: Record) -> int:
    """The widest with which the run began."""
    return int(manifest.get("reference_width") or manifest["config"]["widths"][-1])


def _of_one_job(summary: Record, manifest: Record) -> bool:
    """Compares the keys that both have, since a later release may add some."""
    if ("jobs" in summary) != ("jobs" in manifest):
        return False
    ours, theirs = (dict(flatten(each["config"])) for each in (summary, manifest))
    return all(ours[key] == theirs[key] for key in ours.keys() & theirs.keys() - set(FREE_KEYS))
