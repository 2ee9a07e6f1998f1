"""A run's or a sweep's folder: what is in it, and who may write there."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .files import UNFINISHED, is_locked, lock, read_json, write_json, write_text

FORMAT = 1
FINISHED, UNFINISHED_RUN, FAILED = "finished", "unfinished", "failed"
_OUTPUTS = ("tables", "plots", "state", "report.html", "summary.json", "arrays.npz", "inputs.npz")
_ELSEWHERE = "choose another out="


@dataclass(frozen=True)
class Folder:
    """`manifest.json` is written first, and says what the folder is for; `summary.json` last."""

    path: Path

    def _versioned(self, name: str) -> Any:
        content = read_json(self.path / name)
        if content is None:
            return None
        if not isinstance(content, dict) or not isinstance(content.get("format"), int):
            raise ValueError(f"{self.path / name} was not written by nngp")
        if content["format"] > FORMAT:
            raise ValueError(
                f"{self.path} has format {content['format']}, and this release reads up to "
                f"{FORMAT}; upgrade nngp-torch"
            )
        return content

    @property
    def manifest(self) -> Any:
        return self._versioned("manifest.json")

    @property
    def summary(self) -> Any:
        return self._versioned("summary.json")

    def require_manifest(self) -> dict[str, Any]:
        if self.manifest is None:
            raise ValueError(f"{self.path} holds no run or sweep: it has no manifest.json")
        return dict(self.manifest)

    @property
    def is_sweep(self) -> bool:
        return "jobs" in (self.manifest or ())

    def run(self, name: str) -> "Folder":
        return Folder(self.path / name)

    @property
    def has_results(self) -> bool:
        if self.is_sweep:
            return any(self.run(job["run"]).has_results for job in self.manifest["jobs"])
        return any(self.path.glob("state/*/*.npz")) or any(self.path.glob("tables/*.csv"))

    @property
    def failure(self) -> str | None:
        return (read_json(self.path / "failure.json") or {}).get("error")

    @property
    def finished_draws(self) -> int | None:
        """Of the last run that finished here. A later one may have asked for more, and stopped."""
        summary = self.summary
        return summary["config"]["draws"] if summary and summary["status"] == FINISHED else None

    @property
    def has_tables(self) -> bool:
        return all(
            (self.path / "tables" / f"{name}.csv").exists() for name in self.summary["tables"]
        )

    @property
    def status(self) -> str:
        if self.finished_draws and self.finished_draws == self.draws:
            return FINISHED
        return FAILED if self.failure else UNFINISHED_RUN

    def is_complete(self, draws: int) -> bool:
        done = self.status == FINISHED and self.draws == draws
        return done and self.has_tables and (self.path / "report.html").exists()

    @property
    def draws(self) -> int:
        return int(self.manifest["config"]["draws"])

    def record_failure(self, error: str, trace: str) -> None:
        write_json(self.path / "failure.json", {"error": error, "traceback": trace})

    def _require_ours(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"out: {self.path} is a file; {_ELSEWHERE}")
        if self.manifest is None:
            for name in (name for name in _OUTPUTS if (self.path / name).exists()):
                raise ValueError(f"out: {self.path} has a {name} that no run wrote; {_ELSEWHERE}")
        if is_locked(self.path / ".work.lock"):
            raise self._in_use()

    def require_same_run(self, identity: dict[str, Any] | None, draws: int = 0) -> None:
        """Refuse to mix this folder's results with those of anything but the same job."""
        self._require_ours()
        if not self.has_results:
            return
        if self.is_sweep or identity is None:
            raise ValueError(f"out: {self.path} holds the results of another job; {_ELSEWHERE}")
        stored = self.manifest["identity"]
        for key in {**stored, **identity}:
            old, new = stored.get(key), identity.get(key)
            if old != new:
                change = "changed" if key.startswith("the ") else f"was {old!r} and is now {new!r}"
                raise ValueError(
                    f"out: {self.path} holds results, but {key} {change}; {_ELSEWHERE}"
                )
        if draws < (least := self.finished_draws or self.draws):
            raise ValueError(
                f"out: {self.path} was run with draws={least}, which can only be raised; "
                + _ELSEWHERE
            )

    def require_same_sweep(self, jobs: list[dict[str, Any]]) -> None:
        self._require_ours()
        if not self.has_results:
            return
        stored = self.manifest.get("jobs", [])  # a job that had a bad value may be corrected
        if len(stored) != len(jobs) or any(
            a["values"] != b["values"] and not a["error"] for a, b in zip(stored, jobs)
        ):
            raise ValueError(f"out: {self.path} holds the results of other jobs; {_ELSEWHERE}")

    def begin(self, manifest: dict[str, Any], hydra_files: dict[str, str]) -> None:
        write_json(self.path / "manifest.json", {"format": FORMAT, **manifest})
        for name, text in hydra_files.items():
            write_text(self.path / name, text)
        for pattern in ("", "*/", "state/*/"):
            for leftover in self.path.glob(f"{pattern}{UNFINISHED}*"):
                leftover.unlink()
        (self.path / "failure.json").unlink(missing_ok=True)

    def _in_use(self) -> ValueError:
        return ValueError(f"out: {self.path} is in use by another process; wait, or {_ELSEWHERE}")

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Held by the command that runs or rebuilds this folder."""
        parent = Folder(self.path.resolve().parent)
        if is_locked(parent.path / ".lock") and parent.is_sweep:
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
