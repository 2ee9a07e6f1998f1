"""Stored tallies. Each file covers a range of draws, so shards and later runs can add to them."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..sampling.accumulators import JointMoments, Moments, Prefix, Tally
from .files import replacing

_KINDS: dict[str, Any] = {"moments": Moments, "joint": JointMoments, "prefix": Prefix}


@dataclass(frozen=True)
class Segment:
    """Draws start … stop − 1, made in blocks of `block` on a kind of `device`."""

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

    def _segments(self) -> list[Segment]:
        fields = [file.stem.split("-") for file in self.path.glob("[0-9]*.npz")]
        return [Segment(int(a), int(b), int(block), device) for a, b, block, device in fields]

    def cover(self, draws: int) -> list[Segment]:
        """Disjoint segments in order. One that ends within a block serves only its own `draws`."""
        chosen: list[Segment] = []
        for segment in sorted(self._segments(), key=lambda s: (s.start, -s.stop)):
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

    def discard_unused(self, draws: int) -> None:
        for segment in set(self._segments()) - set(self.cover(draws)):
            if segment.stop <= draws:  # the others serve again if `draws` is raised
                self.discard(segment)

    def discard(self, segment: Segment) -> None:
        (self.path / segment.name).unlink(missing_ok=True)

    def save(self, segment: Segment, tally: Tally) -> None:
        kinds = {kind: name for name, kind in _KINDS.items()}
        arrays: dict[str, Any] = {
            "index": json.dumps({n: kinds[type(a)] for n, a in tally.items()})
        }
        for number, part in enumerate(tally.values()):
            for field, value in vars(part).items():
                arrays[f"{number}.{field}"] = value.cpu() if isinstance(value, Tensor) else value
        with replacing(self.path / segment.name) as file:
            np.savez(file, **arrays)

    def load(self, segment: Segment) -> Tally:
        tally, path = Tally(), self.path / segment.name
        try:
            with np.load(path, allow_pickle=False) as arrays:
                for number, (name, kind) in enumerate(json.loads(str(arrays["index"])).items()):
                    fields = (arrays[f"{number}.{f}"] for f in _KINDS[kind].__dataclass_fields__)
                    count, *tensors = fields
                    tally[name] = _KINDS[kind](int(count), *map(torch.from_numpy, tensors))
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(
                f"{path} is damaged; delete it to draw those networks again"
            ) from error
        return tally
