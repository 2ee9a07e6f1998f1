"""Drawing the networks that a run's folder still lacks."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...sampling.accumulators import Tally
from ...sampling.blocks import Blocks
from ...sampling.chunk import Chunk
from ..job import Job
from ..store.checkpoints import Segment, Store
from ..store.folder import Folder
from .disk import bytes_of, require_space

SAVE_EVERY = 15.0  # seconds
Advance = Callable[[float], None]  # takes the share of the work just done


def stores(job: Job, folder: Folder) -> dict[Any, Store]:
    state, stamp = folder.path / "state", folder.manifest.get("stamp")
    return {key: Store(state / str(n), stamp) for n, key in enumerate(job.studies)}


class _Recorder:
    """Merges consecutive blocks, and keeps a copy on disk."""

    def __init__(self, store: Store, segment: Segment, tally: Tally) -> None:
        self._store, self._saved, self._saved_at = store, segment, time.monotonic()
        self._state = segment, tally  # one attribute, so that Ctrl-C can't split an update

    def add(self, count: int, part: Tally) -> None:
        segment, tally = self._state
        if not tally:  # only now is the size of users' observables known
            require_space(self._store.path, bytes_of(part))
        if count < segment.block:
            # Kept apart: if `draws` is raised, this block is drawn again in full.
            self.save()
            self._store.save(replace(segment, start=segment.stop, stop=segment.stop + count), part)
            return
        self._state = replace(segment, stop=segment.stop + count), tally.merged(part)
        if time.monotonic() - self._saved_at > SAVE_EVERY:
            self.save()

    def save(self) -> None:
        segment, tally = self._state
        if segment != self._saved:
            self._store.save(segment, tally)
            self._store.discard(self._saved)
        self._saved, self._saved_at = segment, time.monotonic()


def draw_missing(job: Job, folder: Folder, shard: int, device: str, advance: Advance) -> None:
    """Draw this shard's part of every study."""
    shards, effort = job.config["shards"], sum(s.width for s in job.studies.values())

    def measure(chunk: Chunk) -> tuple[int, Tally]:
        return len(chunk), job.measure(chunk)

    for number, (key, store) in enumerate(stores(job, folder).items()):
        ensemble = job.ensemble(job.studies[key], device)
        ensemble.keep(job.experiment.neurons)
        blocks, size = len(ensemble.blocks(job.draws)), ensemble.block_size
        part = (shard + number) % shards  # rotated, so that no shard always gets the remainder
        start, stop = (min(job.draws, blocks * n // shards * size) for n in (part, part + 1))
        share = ensemble.width / effort / max(1, stop - start)
        gaps = store.missing(start, stop, job.draws)
        advance(share * (max(1, stop - start) - sum(map(len, gaps))))
        for gap in gaps:
            recorder = _resume(store, ensemble, start, gap.start, job.draws)

            def receive(
                result: tuple[int, Tally], to: _Recorder = recorder, by: float = share
            ) -> None:
                to.add(*result)
                advance(by * result[0])

            try:
                ensemble.run(
                    measure, receive, job.draws, ensemble.blocks(gap.stop)[gap.start // size :]
                )
            finally:
                recorder.save()


def _resume(store: Store, ensemble: Blocks, own_from: int, start: int, draws: int) -> _Recorder:
    """Continue the segment that ends at `start`, so that sums keep the order of a single run."""
    fresh = Segment(start, start, ensemble.block_size, ensemble.device.type)
    for segment in store.cover(draws):
        if (segment.block, segment.device) != (fresh.block, fresh.device):
            raise ValueError(
                f"device: the stored networks were drawn on {segment.device} in blocks of "
                f"{segment.block}, and can't be continued on {fresh.device} in blocks of {fresh.block}"
            )
        if segment.stop == start and segment.start >= own_from:
            return _Recorder(store, segment, store.load(segment).to(ensemble.device))
    return _Recorder(store, fresh, Tally())
