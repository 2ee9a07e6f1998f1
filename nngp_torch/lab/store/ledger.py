"""The record of the files that we wrote in a folder, which tells them from damage and a user's."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

from .files import (
    SET_ASIDE,
    Damaged,
    Record,
    checksum,
    notice,
    read_record,
    replacing,
    set_aside,
    write_json,
)

LEDGER, MANIFEST, SUMMARY = "nngp-checksums.json", "manifest.json", "summary.json"
_OF_ONE_RUN_ONLY = (MANIFEST, SUMMARY, ".hydra/config.yaml", "multirun.yaml")


def read_manifest(folder: Path) -> Record | None:
    """None for a damaged one, and for another program's."""
    read = partial(read_record, folder / MANIFEST, format=int, config=dict)
    return read(identity=dict, working_folder=str) or read(jobs=list)


@dataclass
class Ledger:
    """Checksums by path within the folder."""

    folder: Path
    files: dict[str, str] = field(default_factory=dict)
    provisional: dict[str, str] = field(default_factory=dict)  # ours, but not part of the result
    exhaustive: bool = True  # false if the folder is older than its ledger
    manifest: Record | None = None  # a spare copy
    finished: Record | None = None  # the sizes of the last run that finished
    damaged: bool = False  # then the other fields are as for a folder without a ledger

    @classmethod
    def read(cls, folder: Path) -> "Ledger":
        manifest = read_manifest(folder)
        stored = read_record(folder / LEDGER, files=dict, provisional=dict, exhaustive=bool)
        if stored:
            ledger = cls(folder, **{name: stored[name] for name in _STORED if name in stored})
            of_another_run = (
                manifest and ledger.manifest and not any(map(ledger.wrote, _OF_ONE_RUN_ONLY))
            )
            if not of_another_run:
                return ledger
        is_new = not any((folder / name).exists() for name in (MANIFEST, SUMMARY))
        ledger = cls(folder, exhaustive=is_new, damaged=os.path.lexists(folder / LEDGER))
        if manifest:
            ledger.manifest = manifest
            ledger.adopt(MANIFEST)
        return ledger

    def save(self) -> None:
        if self.damaged:
            set_aside(self.folder, self.folder / LEDGER)
            self.damaged = False
        write_json(self.folder / LEDGER, {name: getattr(self, name) for name in _STORED})

    def adopt(self, name: str) -> None:
        """Record a file as it is."""
        if found := checksum(self.folder / name):
            self.files[name] = found

    def retire(self, *beginnings: str) -> None:
        """Take files out of the result. They stay ours to overwrite."""
        for name in [name for name in self.files if name.startswith(beginnings)]:
            recorded = self.files.pop(name)
            if self.provisional.get(name) != checksum(self.folder / name):
                self.provisional[name] = recorded

    def wrote(self, name: str) -> bool:
        """Whether the file is now as we once wrote it."""
        found = checksum(self.folder / name)
        return found is not None and found in (self.files.get(name), self.provisional.get(name))

    def excludes(self, name: str) -> bool:
        """Whether a file of this name is known to be no part of the result."""
        return name not in self.files and (self.exhaustive or self.wrote(name))

    def verify(self, name: str) -> None:
        path = self.folder / name
        found = checksum(path)
        if found is None:
            raise Damaged(path, "is missing")
        if found == self.files[name]:
            return
        if found == self.provisional.get(name):
            raise Damaged(path, "is from an analysis that was interrupted")
        raise Damaged(path, "was cut short or changed")


_STORED = ("files", "provisional", "exhaustive", "manifest", "finished")


class Writer:
    """Writes files that belong together. It overwrites only what the ledger knows to be ours."""

    def __init__(self, folder: Path) -> None:
        self.path, self.ledger = folder, Ledger.read(folder)
        self.keep_earlier = False  # set even our own files aside
        self._written: dict[str, str] = {}
        self._moved: list[str] = []

    @contextmanager
    def file(self, name: str) -> Iterator[IO[bytes]]:
        with replacing(self.path / name, partial(self._make_way, name)) as file:
            yield file

    def write(self, name: str, content: bytes) -> None:
        with self.file(name) as file:
            file.write(content)

    def _make_way(self, name: str, new: Path) -> None:
        ledger, path, content = self.ledger, self.path / name, str(checksum(new))
        if os.path.lexists(path) and checksum(path) != content:
            if ledger.exhaustive and name not in ledger.files | ledger.provisional:
                raise ValueError(
                    f"{path} was not written by nngp, which needs that name; rename it, and "
                    "repeat the command"
                )
            if self.keep_earlier or not ledger.wrote(name):
                set_aside(self.path, path)
                self._moved.append(name)
        # Recorded first, so that no kill leaves a file of ours that looks like a user's.
        ledger.provisional[name] = self._written[name] = content
        ledger.save()

    def commit(self, replaces: tuple[str, ...] = ()) -> None:
        """Make these files part of the result, in place of all whose names begin as `replaces`."""
        self.ledger.retire(*replaces)
        for name, content in self._written.items():
            self.ledger.files[name] = content
            self.ledger.provisional.pop(name, None)
        self.ledger.save()
        if self._moved:
            more = f" and {len(self._moved) - 3} more" if len(self._moved) > 3 else ""
            names = ", ".join(self._moved[:3]) + more
            notice(f"kept the earlier {names} in {self.path / SET_ASIDE}")
