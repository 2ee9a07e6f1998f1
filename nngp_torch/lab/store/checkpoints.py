"""Stored tallies. Each file covers a range of draws, so shards and later runs can add to them."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...options import MAX_DRAWS
from ...sampling.accumulators import JointMoments, Moments, Prefix, Tally
from .arrays import narrowed
from .files import Damaged, read_arrays, replacing

_KINDS: dict[str, type] = {"moments": Moments, "joint": JointMoments, "prefix": Prefix}
_NAME = re.compile(r"(0|[1-9][0-9]*)-([1-9][0-9]*)-([1-9][0-9]*)-(cpu|cuda)\.npz")
DRAW_AGAIN = "repeat the run's command with the same out= to draw what is missing"


@dataclass(frozen=True)
class Segment:
    """Draws start … stop − 1, made on a kind of `device`. `block` is 1 unless it ends within one."""

    start: int
    stop: int
    block: int
    device: str

    @property
    def name(self) -> str:
        return f"{self.start}-{self.stop}-{self.block}-{self.device}.npz"

    @property
    def whole_blocks(self) -> bool:
        return self.stop % self.block == 0


@dataclass(frozen=True)
class Store:
    """The segments of one study."""

    path: Path
    stamp: str | None  # the run's; runs begun in format 1 have none
    upgraded: Callable[[Tally], Tally] = Tally  # brings what is loaded up to date

    def segments(self) -> list[Segment]:
        """Files of other names, such as a sync tool's copies, are not ours."""
        names = (_NAME.fullmatch(file.name) for file in self.path.glob("*.npz") if file.is_file())
        found = (Segment(int(m[1]), int(m[2]), int(m[3]), m[4]) for m in names if m)
        return [each for each in found if each.start < each.stop]

    def _address(self, segment: Segment) -> str:
        """Kept in the file, so that one from another run, study or range can't pass for it."""
        return f"{self.stamp}/{self.path.name}/{segment.name}" if self.stamp else ""

    def cover(self, draws: int) -> list[Segment]:
        """Disjoint segments in order. One that ends within a block serves only its own `draws`."""
        chosen: list[Segment] = []
        for segment in sorted(self.segments(), key=lambda s: (s.start, -s.stop)):
            fits = segment.stop == draws or (segment.stop < draws and segment.whole_blocks)
            if fits and segment.start >= (chosen[-1].stop if chosen else 0):
                chosen.append(segment)
        return chosen

    def missing(self, start: int, stop: int, draws: int) -> list[range]:
        gaps = []
        for segment in self.cover(draws):
            gaps.append(range(start, min(segment.start, stop)))
            start = max(start, segment.stop)
        return [gap for gap in (*gaps, range(start, stop)) if gap]

    def total(self, draws: int) -> tuple[Tally, int]:
        """All stored draws merged, and their number."""
        tally, cover = Tally(), self.cover(draws)
        for segment in cover:
            tally = tally.merged(self.load(segment))
        return tally, sum(segment.stop - segment.start for segment in cover)

    def most_draws(self, limit: int = MAX_DRAWS) -> int:
        """The largest number, up to `limit`, for which none is missing."""
        stops = {segment.stop for segment in self.segments() if segment.stop <= limit}
        return max((stop for stop in stops if not self.missing(0, stop, stop)), default=0)

    def discard_unused(self, draws: int) -> None:
        for segment in set(self.segments()) - set(self.cover(draws)):
            if segment.stop <= draws:  # the others serve again if `draws` is raised
                self.discard(segment)

    def discard(self, segment: Segment) -> None:
        (self.path / segment.name).unlink(missing_ok=True)

    def save(self, segment: Segment, tally: Tally) -> None:
        kinds = {kind: name for name, kind in _KINDS.items()}
        arrays: dict[str, Any] = {
            "index": json.dumps({n: kinds[type(a)] for n, a in tally.items()}),
            "address": self._address(segment),
        }
        for number, part in enumerate(tally.values()):
            for field, value in vars(part).items():
                arrays[f"{number}.{field}"] = value.cpu() if isinstance(value, Tensor) else value
            if isinstance(part, Moments):
                arrays[f"{number}.spread"] = narrowed(part.spread.cpu().numpy())
        with replacing(self.path / segment.name) as file:
            np.savez(file, **arrays)

    def load(self, segment: Segment) -> Tally:
        tally, path = Tally(), self.path / segment.name
        try:
            arrays = read_arrays(path)
            for number, (name, kind) in enumerate(json.loads(str(arrays["index"])).items()):
                names = [each.name for each in fields(_KINDS[kind])]
                count, *tensors = (arrays[f"{number}.{f}"] for f in names)
                if kind == "moments":
                    tensors = [each.astype(np.float64, copy=False) for each in tensors]
                tally[name] = _KINDS[kind](int(count), *map(torch.from_numpy, tensors))
        except (ValueError, KeyError) as error:
            raise Damaged(path, fix=DRAW_AGAIN) from error
        if str(arrays.get("address", "")) != self._address(segment):
            raise Damaged(path, "holds other draws than its name and folder say", DRAW_AGAIN)
        return self.upgraded(tally)
