"""Sampling the networks that a run's folder still lacks."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ...sampling.accumulators import Tally
from ...sampling.blocks import Blocks
from ...sampling.chunk import Chunk
from ..experiment import StudyKey
from ..store.checkpoints import Segment, Store
from ..store.files import Record
from ..store.folder import Folder
from .disk import bytes_of, require_space
from .setup import Setup

SAVE_EVERY = 15.0  # seconds
_SMALL_TALLY = 2**24  # bytes; a second file of this size is worth the last bit of a sum
Advance = Callable[[float], None]  # takes the share of the work just done
MayStop = Callable[[StudyKey, int], bool]  # given a study, and how many of it are drawn


class _Stopped(Exception):
    pass


def study_names(setup: Setup, manifest: Record) -> list[str]:
    """By the numbers of their folders in state/: the manifest's, and then the setup's others."""
    stored = manifest.get("studies")
    if stored is None:  # they were numbered in order, and no width has been added
        stored = setup.with_widths(manifest["config"]["widths"]).names.values()
    return list(dict.fromkeys([*stored, *setup.names.values()]))


def stores(setup: Setup, folder: Folder) -> dict[StudyKey, Store]:
    manifest = folder.require_manifest()
    numbers = {name: number for number, name in enumerate(study_names(setup, manifest))}
    return {
        key: Store(
            folder.path / "state" / str(numbers[setup.names[key]]),
            manifest.get("stamp"),
            partial(setup.experiment.upgraded, study),
        )
        for key, study in setup.studies.items()
    }


class _Recorder:
    """Merges consecutive blocks, and keeps a copy on disk."""

    def __init__(
        self, store: Store, segment: Segment, tally: Tally, block: int, draws: int
    ) -> None:
        self._block, self._draws = block, draws
        self._store, self._saved, self._saved_at = store, segment, time.monotonic()
        self._state = segment, tally  # one attribute, so that Ctrl-C can't split an update

    @property
    def drawn(self) -> int:
        return self._state[0].stop

    def add(self, count: int, part: Tally) -> None:
        segment, tally = self._state
        if not tally:  # only now is the size of users' observables known
            require_space(self._store.path, bytes_of(part))
        stop = segment.stop + count
        if stop == self._draws and stop % self._block and bytes_of(part) < _SMALL_TALLY:
            # Kept apart, and drawn again in full if `draws` is raised, so that sums keep their order.
            self.save()
            self._store.save(Segment(segment.stop, stop, self._block, segment.device), part)
            return
        self._state = replace(segment, stop=stop, block=1), tally.merged(part)
        if time.monotonic() - self._saved_at > SAVE_EVERY:
            self.save()

    def save(self) -> None:
        segment, tally = self._state
        if segment != self._saved:
            self._store.save(segment, tally)
            self._store.discard(self._saved)
        self._saved, self._saved_at = segment, time.monotonic()


def sample_missing(
    setup: Setup,
    folder: Folder,
    shard: int,
    device: str,
    advance: Advance,
    may_stop: MayStop = lambda key, drawn: False,
) -> None:
    """Draw this shard's part of every study."""
    shards = setup.job.config["shards"]
    total_width = sum(study.width for study in setup.studies.values())
    for number, (key, store) in enumerate(stores(setup, folder).items()):
        draws = setup.draws[key]
        part = (shard + number) % shards  # rotated, so that no shard always gets the remainder
        own = range(draws * part // shards, draws * (part + 1) // shards)
        gaps = store.missing(own.start, own.stop, draws)
        share_of_study = setup.studies[key].width / total_width
        share_of_draw = share_of_study / max(1, len(own))
        advance(share_of_study - share_of_draw * sum(map(len, gaps)))
        if not gaps or may_stop(key, store.most_draws(draws)):
            continue
        ensemble = setup.ensemble_to_measure(setup.studies[key], device)
        for gap in gaps:
            recorder = _resume(store, ensemble, own.start, gap.start, draws)
            receive = partial(_receive, recorder, advance, share_of_draw, partial(may_stop, key))
            try:
                with suppress(_Stopped):
                    ensemble.run(partial(_measure, setup), receive, gap)
            finally:
                recorder.save()


class _Measured(NamedTuple):
    draws: int
    tally: Tally


def _measure(setup: Setup, chunk: Chunk) -> _Measured:
    return _Measured(len(chunk), setup.measure(chunk))


def _receive(
    recorder: _Recorder,
    advance: Advance,
    share_of_draw: float,
    may_stop: Callable[[int], bool],
    block: _Measured,
) -> None:
    recorder.add(block.draws, block.tally)
    advance(share_of_draw * block.draws)
    if may_stop(recorder.drawn):
        raise _Stopped


def _resume(store: Store, ensemble: Blocks, own_from: int, start: int, draws: int) -> _Recorder:
    """Continue the segment that ends at `start`, so that sums keep the order of a single run."""
    device, block = ensemble.device, ensemble.block_size
    for segment in store.cover(draws):
        if segment.device != device.type:
            raise ValueError(
                f"device: the stored networks were drawn on {segment.device}, and can't be "
                f"continued on {device.type}"
            )
        if segment.stop == start and segment.start >= own_from:
            return _Recorder(store, segment, store.load(segment).to(device), block, draws)
    return _Recorder(store, Segment(start, start, 1, device.type), Tally(), block, draws)
