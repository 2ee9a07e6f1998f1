"""Writing files whole or not at all, reading them back, and locking folders."""

import errno
import fcntl
import hashlib
import json
import os
import re
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any

import numpy as np

Record = dict[str, Any]  # a JSON object, such as a manifest or a summary

SET_ASIDE = "set-aside"
_TEMPORARY = ".unfinished-"
# 524 is the Linux kernel's own ENOTSUPP, which some cluster file systems let through.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, 524)


class Damaged(ValueError):
    """A file of a run or a sweep is not as we wrote it."""

    def __init__(
        self,
        path: Path,
        problem: str = "is damaged",
        fix: str = "nngp-report on its folder rebuilds it",
    ) -> None:
        super().__init__(f"{path} {problem}; {fix}")
        self.path, self.problem = path, problem

    def with_fix(self, fix: str) -> "Damaged":
        return Damaged(self.path, self.problem, fix)


def notice(text: object) -> None:
    print(f"nngp: {text}", file=sys.stderr)


@contextmanager
def replacing(path: Path, before: Callable[[Path], None] | None = None) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete and on disk.

    `before` is called with the complete file, just before it does.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(_TEMPORARY + uuid.uuid4().hex)
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if before:
            before(temporary)
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def is_temporary(path: Path) -> bool:
    """Whether a killed process left it behind in `replacing`."""
    return bool(re.fullmatch(re.escape(_TEMPORARY) + "[0-9a-f]{32}", path.name))


def set_aside(folder: Path, path: Path) -> None:
    """Move a file out of the way, to a name that nothing has yet."""
    place = folder / SET_ASIDE / path.relative_to(folder)
    names = (place.with_stem(f"{place.stem}.{n}") if n else place for n in count())
    place.parent.mkdir(parents=True, exist_ok=True)
    path.rename(next(name for name in names if not os.path.lexists(name)))


def checksum(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def as_json(content: object) -> bytes:
    return json.dumps(content, indent=1, ensure_ascii=False, default=lambda v: v.item()).encode()


def write_json(path: Path, content: object) -> None:
    with replacing(path) as file:
        file.write(as_json(content))


def read_record(path: Path, **fields: type) -> Record | None:
    """A JSON object that has these fields, of these types; None if the file holds no such thing."""
    try:
        content = json.loads(path.read_bytes()) if path.is_file() else None
    except ValueError:
        return None
    if not isinstance(content, dict):
        return None
    return content if all(isinstance(content.get(k), kind) for k, kind in fields.items()) else None


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """All of an .npz file, which checks each array against the archive's own checksum."""
    with path.open("rb") as file:
        try:
            return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except MemoryError:
            raise
        except Exception as error:  # zipfile and NumPy have a dozen ways to say "damaged"
            raise Damaged(path) from error


@contextmanager
def lock(path: Path, shared: bool = False, wait: bool = False) -> Iterator[None]:
    """Raises `BlockingIOError` if it is held. The system frees it when a process dies."""
    with path.open("a+") as file:
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(file, mode if wait else mode | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            if os.environ.get("NNGP_WITHOUT_LOCKS") != "1":
                raise ValueError(
                    f"{path.parent} is on a file system without locks (flock); choose an out= on "
                    "another, or set NNGP_WITHOUT_LOCKS=1 and run one command at a time on a folder"
                ) from error
        yield


def is_locked(path: Path) -> bool:
    try:
        if path.is_file():
            with lock(path):
                pass
    except BlockingIOError:
        return True
    return False
