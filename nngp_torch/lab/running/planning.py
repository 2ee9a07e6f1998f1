"""Checking every job of a command before anything is written."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.composing import Composer, SweptValues
from ..config.schema import is_strict, normalised
from ..report.outcome import one_line
from ..store.files import Record
from ..store.folder import INPUTS, Folder

if TYPE_CHECKING:
    from .setup import Setup


@dataclass(frozen=True)
class RefusedJob:
    folder: Folder
    values: SweptValues
    error: str

    @property
    def entry(self) -> Record:
        """In a sweep's manifest."""
        return {"run": self.folder.path.name, "values": self.values, "error": self.error}

    def require_folder(self) -> None:
        self.folder.require_same_run(None)


@dataclass(frozen=True)
class ReadyJob:
    folder: Folder
    values: SweptValues
    setup: "Setup"
    hydra_files: dict[str, str]
    strict: bool

    @property
    def entry(self) -> Record:
        """In a sweep's manifest."""
        return {"run": self.folder.path.name, "values": self.values, "error": None}

    def require_folder(self) -> None:
        self.folder.require_same_run(self.setup.identity, self.setup.job.draws)

    def begin(self) -> None:
        manifest = {
            "config": self.setup.job.config,
            "identity": self.setup.identity.record,
            "working_folder": str(Path.cwd()),
        }
        beginning = self.folder.beginning(manifest, self.hydra_files)
        with beginning as writer, writer.file(INPUTS) as file:
            self.setup.job.data.save(file)


def plan(
    composer: Composer, overrides: list[str], values: SweptValues, out: Path, here: bool
) -> ReadyJob | RefusedJob:
    """`here` is false for a cluster, whose devices and memory can't be seen from this machine."""
    try:
        composed = composer.job(overrides, out)
        normalised(composed.config)
        strict = is_strict(composed.config)
        from .setup import Setup  # only now: a typo is answered without waiting for torch

        setup = Setup.of(composed.config)
        if here:
            setup.check_resources()
    except Exception as error:
        return RefusedJob(Folder(out), values, one_line(error))
    return ReadyJob(Folder(out), values, setup, composed.hydra_files, strict)
