"""The law of a tensor that was filled with random numbers and then scaled or copied."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor

Kind = Literal["gaussian", "uniform", "mask"]


class Unreadable(Exception):
    """The module does something that its graph can't express. The message says what."""


@dataclass(eq=False)
class Draw:
    """One call for random numbers: `size` independent ones, of mean 0 and variance 1.

    Those of a mask are instead 1 with the given `probability`, and otherwise 0.
    """

    number: int  # among the module's calls
    kind: Kind
    size: int
    probability: float = 0.0
    is_initial: bool = True  # made by `build`, and not by the forward pass


@dataclass(frozen=True)
class Piece:
    """Places start … stop − 1 of some memory hold shift + scale · draw[offset:]."""

    start: int
    stop: int
    draw: Draw
    offset: int
    shift: float
    scale: float
    parameter: str | None = None  # the name of the parameter that it is, or was made from
    is_trainable: bool = False

    def within(self, start: int, stop: int) -> Self:
        """It is empty if it lies outside."""
        first = max(start, self.start)
        last = max(first, min(stop, self.stop))
        return replace(self, start=first, stop=last, offset=self.offset + first - self.start)

    def moved(self, by: int) -> Self:
        return replace(self, start=self.start + by, stop=self.stop + by)

    @property
    def bounds(self) -> tuple[float, float]:
        """Of its values; a Gaussian one passes them once in 10³² times."""
        reach = {"gaussian": 12, "uniform": 3**0.5, "mask": 1}[self.draw.kind] * abs(self.scale)
        return self.shift - reach, self.shift + reach


@dataclass(frozen=True, eq=False)
class RandomTensor:
    """A strided view of memory that holds `pieces`, and between them its `constants`."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    pieces: tuple[Piece, ...]
    constants: Tensor  # flat; to be read only in the `gaps`

    def gaps(self) -> Iterator[slice]:
        starts = [0, *(piece.stop for piece in self.pieces)]
        stops = [*(piece.start for piece in self.pieces), len(self.constants)]
        return (slice(start, stop) for start, stop in zip(starts, stops) if start < stop)

    def values(self, numbers_of: Callable[[Piece], Tensor]) -> Tensor:
        """[draws, *shape], from the numbers [draws, size] of each piece's draw."""
        parts = {}
        for piece in self.pieces:
            numbers = numbers_of(piece)[:, piece.offset : piece.offset + piece.stop - piece.start]
            scaled = numbers * piece.scale
            parts[piece.start] = scaled.add_(piece.shift) if piece.shift else scaled
        for gap in self.gaps():
            parts[gap.start] = self.constants[gap].to(scaled).expand(len(scaled), -1)
        flat = scaled if len(parts) == 1 else torch.cat([parts[at] for at in sorted(parts)], 1)
        return flat.as_strided((len(flat), *self.shape), (flat.stride(0), *self.strides))
