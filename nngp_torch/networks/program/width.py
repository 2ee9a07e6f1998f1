"""How many channels a value has, as a function of N."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self


@dataclass(frozen=True)
class Width:
    """`fixed` channels, and round(N · ratio) more for each of `count` blocks of each ratio."""

    blocks: dict[float, int] = field(default_factory=dict)  # ratio: count
    fixed: int = 0
    multiple: int = 1  # the total is rounded to one or more whole heads of this size

    @classmethod
    def growing(cls, ratio: float) -> Self:
        return cls({ratio: 1})

    @property
    def ratio(self) -> float:
        """α, the limit of n / N."""
        return sum(ratio * count for ratio, count in self.blocks.items())

    def at(self, width: int) -> int:
        total = self.fixed + sum(round(width * ratio) * n for ratio, n in self.blocks.items())
        return total if self.multiple == 1 else max(1, round(total / self.multiple)) * self.multiple

    def __add__(self, other: Self) -> Self:
        blocks = Counter(self.blocks) + Counter(other.blocks)
        return type(self)(dict(blocks), self.fixed + other.fixed)

    def __mul__(self, copies: int) -> Self:
        blocks = {ratio: count * copies for ratio, count in self.blocks.items()}
        return type(self)(blocks, self.fixed * copies)

    def __str__(self) -> str:
        parts = [f"{self.ratio:g} N" if self.blocks else "", str(self.fixed or "")]
        return " + ".join(filter(None, parts))
