"""Parameters whose entries are independent, centred and of one law, and that are used once."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ..laws import Draw, RandomTensor

Numbers = list[Tensor]  # those of each draw, in one real module


@dataclass(frozen=True, eq=False)
class Parameter:
    """scale × `standard(numbers)`, which is an arrangement of the draw's `entries`."""

    name: str
    draw: Draw
    entries: range | Tensor
    scale: float
    is_trainable: bool
    standard: Callable[[Numbers], Tensor]

    @classmethod
    def of(cls, law: RandomTensor, zeros: range = range(0)) -> Self:
        """`zeros` are places that may hold 0, as an embedding's row for padding does."""
        first = law.pieces[0]
        name = first.parameter or "a random tensor"
        if any(piece.shift for piece in law.pieces):
            raise ValueError(f"{name} has a mean that is not zero")
        start, size = first.offset - first.start, len(law.constants)
        is_one_law = all(
            (piece.draw, piece.scale, piece.offset - piece.start)
            == (first.draw, first.scale, start)
            for piece in law.pieces
        )
        gaps = [range(gap.start, gap.stop) for gap in law.gaps()]
        if (
            not is_one_law
            or gaps != ([zeros] if zeros else [])
            or law.constants[zeros.start : zeros.stop].any()
        ):
            raise ValueError(f"the entries of {name} are copies, or don't all have one law")

        def standard(numbers: Numbers) -> Tensor:
            own = numbers[first.draw.number][start : start + size]
            return own.as_strided(law.shape, law.strides)

        entries = range(start, start + size)
        is_trainable = first.is_trainable and first.draw.is_initial
        return cls(name, first.draw, entries, first.scale, is_trainable, standard)

    @classmethod
    def of_zeros(cls, constant: Tensor) -> Self:
        """Weights that start at zero are Gaussian ones of no variance, from a draw of their own."""
        draw, zeros = Draw(-1, "gaussian", constant.numel()), constant.double()
        return cls("weights of zeros", draw, range(draw.size), 0.0, False, lambda _: zeros)

    @property
    def starts_at_zero(self) -> bool:
        return self.draw.number < 0

    def times(self, factor: float) -> Self:
        return replace(self, scale=self.scale * factor)

    def arranged(self, change: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, standard=lambda numbers: change(self.standard(numbers)))

    def selected(self, places: Tensor) -> Self:
        """The entries at these places of the draw, which must differ."""
        if len(places.unique()) < places.numel():
            raise ValueError(f"several channels share an entry of {self.name}")
        return replace(
            self,
            entries=places.flatten(),
            standard=lambda numbers: numbers[self.draw.number][places],
        )

    def require_matrix(self, *sizes: int) -> None:
        if self.draw.kind == "mask":
            raise ValueError("it multiplies by a matrix of random zeros and ones")
        if len(self.entries) != math.prod(sizes):
            raise ValueError(f"it repeats or skips entries of {self.name}")


class Uses:
    """Refuses random numbers that come a second time."""

    def __init__(self) -> None:
        self._used: dict[Draw, list[Parameter]] = defaultdict(list)

    def add(self, parameter: Parameter) -> None:
        for earlier in self._used[parameter.draw]:
            if _overlap(earlier.entries, parameter.entries):
                other = "" if earlier.name == parameter.name else f", as {earlier.name}"
                raise ValueError(f"{parameter.name} is tied: its numbers were used before{other}")
        self._used[parameter.draw].append(parameter)


def _overlap(first: range | Tensor, second: range | Tensor) -> bool:
    if isinstance(first, range):
        if isinstance(second, range):
            return max(first.start, second.start) < min(first.stop, second.stop)
        return bool(((second >= first.start) & (second < first.stop)).any())
    return (
        _overlap(second, first)
        if isinstance(second, range)
        else bool(torch.isin(first, second).any())
    )
