"""Sharing one machine's cores and GPUs among parallel jobs."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

from ..store.files import lock


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Share:
    threads: int
    slot: int

    def device(self, wanted: str, gpus: int) -> str:
        """Slots take the GPUs in turn, unless the config names one."""
        return f"cuda:{self.slot % gpus}" if gpus and wanted in ("auto", "cuda") else wanted


_KEPT: dict[Path, tuple[Share, ExitStack]] = {}  # by this process, with what holds their locks


@dataclass(frozen=True)
class Slots:
    """At most `count` jobs run at once, each holding one slot's lock in `folder`."""

    folder: Path
    count: int
    cores: int
    # For a launcher with `count` lasting workers. Each then opens a CUDA context on one GPU only.
    are_kept: bool = False

    @contextmanager
    def take(self) -> Iterator[Share]:
        with ExitStack() as stack:
            if self.folder in _KEPT:
                share = _KEPT[self.folder][0]
            else:
                share = self._wait_for_one(stack)
                if self.are_kept:
                    _KEPT[self.folder] = share, stack.pop_all()
            yield share

    def _wait_for_one(self, stack: ExitStack) -> Share:
        for slot in cycle(range(self.count)):
            try:
                stack.enter_context(lock(self.folder / f"slot-{slot}.lock"))
                break
            except BlockingIOError:
                time.sleep(0.2 / self.count)
        threads, spare = divmod(self.cores, self.count)
        if slot < spare:
            threads += 1
        return Share(max(1, threads), slot)
