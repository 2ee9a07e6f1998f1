"""Checking every job of a command before anything is written."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..config.composing import Composed, Composer
from ..config.schema import is_strict, normalised
from ..report.outcome import one_line
from ..store.folder import INPUTS, Folder


@dataclass
class Planned:
    """A job that is ready to run, or the reason why it can't."""

    folder: Folder
    values: dict[str, Any]  # of the swept keys
    composed: Composed | None = None
    job: Any = None
    error: str | None = None
    strict: bool = False

    @property
    def entry(self) -> dict[str, Any]:
        return {"run": self.folder.path.name, "values": self.values, "error": self.error}

    def require_folder(self) -> None:
        if self.error:
            self.folder.require_same_run(None)
        else:
            self.folder.require_same_run(self.job.identity, self.job.draws)

    def begin(self) -> None:
        assert self.composed is not None
        manifest = {
            "config": self.job.config,
            "identity": self.job.identity,
            "working_folder": str(Path.cwd()),
        }
        beginning = self.folder.beginning(manifest, self.composed.hydra_files)
        with beginning as writer, writer.file(INPUTS) as file:
            self.job.data.save(file)


def plan(
    composer: Composer, overrides: list[str], values: dict[str, Any], out: Path, here: bool
) -> Planned:
    """`here` is false for a cluster, whose devices and memory can't be seen from this machine."""
    planned = Planned(Folder(out), values)
    try:
        planned.composed = composer.job(overrides, out)
        normalised(planned.composed.config)
        planned.strict = is_strict(planned.composed.config)
        from ..job import Job  # only now: a typo is answered without waiting for torch

        planned.job = Job(planned.composed.config)
        if here:
            planned.job.check_resources()
    except Exception as error:
        planned.error = one_line(error)
    return planned
