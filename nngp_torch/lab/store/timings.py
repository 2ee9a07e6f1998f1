"""Where each shard ran, and for how long."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .files import Record, read_record, write_json
from .folder import Folder


def _read(path: Path) -> Record | None:
    return read_record(path, device=str, threads=int, seconds=float)


def shard_timings(folder: Folder) -> dict[Path, Record | None]:
    """By file; None for a damaged one."""
    paths = sorted(folder.path.glob("state/shard-*.json"))
    return {p: _read(p) for p in paths if re.fullmatch(r"shard-(0|[1-9][0-9]*)\.json", p.name)}


@contextmanager
def timed(folder: Folder, shard: int, device: str, threads: int) -> Iterator[None]:
    path, began = folder.path / "state" / f"shard-{shard}.json", time.perf_counter()
    earlier = (_read(path) or {}).get("seconds", 0.0)
    try:
        yield
    finally:
        seconds = earlier + time.perf_counter() - began
        write_json(path, {"device": device, "threads": threads, "seconds": seconds})
